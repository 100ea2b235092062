"""The ways to tell a transformer where its tokens are, other than a learned table."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from .model_config import INIT_STD, ROTARY_BASE, ModelConfig


def sinusoid_frequencies(width: int, base: float = ROTARY_BASE) -> Tensor:
    return 1.0 / base ** (torch.arange(0, width, 2, dtype=torch.float32) / width)


def sinusoid_table(length: int, frequencies: Tensor) -> Tensor:
    """[position, 2i] is the sine of the position times frequency i, and 2i + 1 its cosine."""
    angles = torch.arange(length)[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class Sinusoids(nn.Module):
    """Vaswani et al. scale the tokens up to the waves. These are scaled down to the tokens."""

    weight: Tensor

    def __init__(self, length: int, width: int):
        super().__init__()
        self.register_buffer(
            "weight", math.sqrt(2) * INIT_STD * sinusoid_table(length, sinusoid_frequencies(width))
        )


def relative_buckets(offsets: np.ndarray, shape: ModelConfig, causal: bool) -> np.ndarray:
    """T5's bucket for a key's position less the query's: exact when near, then logarithmic."""
    count, farthest = shape.buckets
    if not causal:
        count //= 2
    distances, exact = np.maximum(-offsets, 0) if causal else np.abs(offsets), count // 2
    # In torch's single precision, since some distances fall on an edge.
    known = torch.arange(int(distances.max(initial=0)) + 1)
    far = (known.clamp(exact) / exact).log() / math.log(farthest / exact) * (count - exact)
    table = torch.where(known < exact, known, (exact + far.long()).clamp(max=count - 1)).numpy()
    return table[distances] + (0 if causal else count * (offsets > 0))


def rotary_cos_sin(positions: Tensor, shape: ModelConfig, base: float) -> Tensor:
    """For `rotate`: [cosine or sine, row, 1, slot, pair]."""
    frequencies = sinusoid_frequencies(shape.attention_width // shape.heads, base)
    angles = positions[:, None, :, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()])


def apply_rotary(x: Tensor, turns: Tensor, interleaved: bool) -> Tensor:
    """Turns each pair of a head's dimensions by its angle (Su et al. 2021)."""
    axis, (cos, sin) = -1 if interleaved else -2, turns
    a, b = x.unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], axis).flatten(-2).to(x.dtype)
