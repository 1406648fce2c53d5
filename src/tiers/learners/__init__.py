"""Learners act and update. They know nothing of environments, goals or replay."""
