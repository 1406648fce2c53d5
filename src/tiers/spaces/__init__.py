"""Observations, actions, goals and subgoals, as data."""
