"""Linkers that are trained: from the table and the corpus alone, or from labelled mentions."""
