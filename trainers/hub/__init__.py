"""Checkpoints as `transformers` and its hub keep them, to and from our own transformer."""
