"""Finds where aliases, their variants and their abbreviations occur, and how far each name goes."""
