"""Converts between the checkpoints of `transformers` and our own transformer."""
