"""Training, evaluation and the run folder. Nothing here asks which algorithm it has."""
