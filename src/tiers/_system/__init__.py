"""Compiling, processes, signals and the machine. There is no RL in here."""
