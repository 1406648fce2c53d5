"""One entry for each algorithm: who decides when, what is recorded, how it is relabelled."""
