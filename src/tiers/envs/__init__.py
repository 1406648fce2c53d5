"""Environments, their spaces and their goals."""
