"""Turns each stage's artifact into readable rows, for `textmill show` and the report."""
