"""Subword tokenizers, both our own BPE and those of pretrained checkpoints."""
