"""Finds the user's input files and identifies their content."""
