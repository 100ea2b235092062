"""Sinusoidal, relative and rotary position encodings."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import to_device
from .model_config import INIT_STD, ROTARY_BASE, ModelConfig


def sinusoid_frequencies(width: int, base: float = ROTARY_BASE) -> Tensor:
    return 1.0 / base ** (torch.arange(0, width, 2, dtype=torch.float32) / width)


def sinusoid_table(length: int, frequencies: Tensor) -> Tensor:
    """[position, 2i] is the sine of the position times frequency i, and 2i + 1 is its cosine."""
    angles = torch.arange(length)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class Sinusoids(nn.Module):
    """Fixed position embeddings.

    Vaswani et al. scale the token embeddings up to the sinusoids. We scale the sinusoids down.
    """

    weight: Tensor

    def __init__(self, length: int, width: int):
        super().__init__()
        table = sinusoid_table(length, sinusoid_frequencies(width))
        self.register_buffer("weight", math.sqrt(2) * INIT_STD * table)


def relative_buckets(offsets: np.ndarray, config: ModelConfig, causal: bool) -> np.ndarray:
    """T5's bucket for a key's position minus the query's: exact when near, then logarithmic."""
    count, max_distance = config.buckets
    if causal:
        distances = np.maximum(-offsets, 0)
    else:
        distances = np.abs(offsets)
        count //= 2  # The second half of the buckets is for keys after the query.
    exact_count = count // 2

    # Some distances fall on an edge between buckets, so this uses torch's single precision.
    distance = torch.arange(int(distances.max(initial=0)) + 1)
    log_ratio = (distance.clamp(exact_count) / exact_count).log()
    steps = log_ratio / math.log(max_distance / exact_count) * (count - exact_count)
    logarithmic = (exact_count + steps.long()).clamp(max=count - 1)
    bucket_of_distance = torch.where(distance < exact_count, distance, logarithmic).numpy()

    buckets = bucket_of_distance[distances]
    return buckets if causal else np.where(offsets > 0, buckets + count, buckets)


def rotary_cos_sin(positions: Tensor, config: ModelConfig, base: float) -> Tensor:
    """From positions as [row, slot] to [cosine or sine, row, 1, slot, pair]."""
    frequencies = sinusoid_frequencies(config.attention_width // config.heads, base)
    angles = positions[:, None, :, None] * to_device(frequencies, positions.device)
    return torch.stack([angles.cos(), angles.sin()])


def apply_rotary(x: Tensor, cos_sin: Tensor, interleaved: bool) -> Tensor:
    """Rotates each pair of a head's dimensions by its angle (Su et al. 2021)."""
    cos, sin = cos_sin
    pair_axis = -1 if interleaved else -2
    a, b = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(pair_axis)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], pair_axis).flatten(-2).to(x.dtype)
