"""Tasks with simple continuous dynamics."""
