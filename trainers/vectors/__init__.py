"""Word vectors. Nothing here loads torch."""
