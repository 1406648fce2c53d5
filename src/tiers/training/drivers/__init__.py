"""What steps the environments."""
