"""Studies: many runs from one file, on all cores or on a Ray cluster."""
