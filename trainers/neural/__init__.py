"""What all neural methods share: the loop, its examples and the transformer."""
