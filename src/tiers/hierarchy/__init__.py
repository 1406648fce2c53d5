"""Parts that hierarchies hold."""
