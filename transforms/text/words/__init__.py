"""Splits text into words, and counts them."""
