"""What exists after training: the folder, policies, evaluation and diagnosis."""
