"""Encoders that learn by filling in masked text."""
