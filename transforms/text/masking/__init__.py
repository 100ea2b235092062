"""Cuts shards into training examples and masks them."""
