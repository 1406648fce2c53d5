"""Adapting the user's environment."""
