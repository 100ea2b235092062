"""Applies a finished model to whole documents, and gives its results as a table."""
