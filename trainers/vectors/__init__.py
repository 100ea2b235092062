"""Word vectors. Only the `torch_steps` modules import torch, and they are loaded on demand."""
