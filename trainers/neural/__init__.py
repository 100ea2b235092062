"""What all neural methods share: the training loop, its batches and the transformer."""
