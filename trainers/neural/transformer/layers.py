"""The small parts of a transformer."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .. import noise
from .model_config import ModelConfig

ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


def norm_of(shape: ModelConfig, width: int | None = None) -> nn.Module:
    if shape.norm == "rms":
        return nn.RMSNorm(width or shape.width, shape.epsilon)
    return nn.LayerNorm(width or shape.width, shape.epsilon, bias=shape.biases)


class Dropout(nn.Module):
    """On a CPU each example has draws of its own, of 16 bits, so the rate is a multiple of 2^-16.

    A GPU and the compiler fuse torch's dropout into their kernels, and are left with that.
    """

    def __init__(self, rate: float):
        super().__init__()
        self.dropped = min(round(rate * 2**16), 2**16 - 1)

    @property
    def rate(self) -> float:
        return self.dropped / 2**16 if self.training else 0.0

    def forward(self, x: Tensor, owners: np.ndarray | None = None) -> Tensor:
        """`x` has equally many entries for each row, unless `owners` has each one's row."""
        if not self.rate:
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        step = noise.current()
        if owners is None:
            rows = len(x) if step.rows is None else len(step.rows)
            owners = np.arange(len(x)) * rows // len(x)
        draws = noise.draw_bits(step.seeds(self, step.numbers(owners)), x.shape).float()
        kept = draws.ge_(self.dropped - 2**15).mul_(2**16 / (2**16 - self.dropped))
        return (x * kept).to(x.dtype)

    def shared(self, weight: Tensor) -> Tensor:
        """Of a weight, which all the examples of a step read alike."""
        if not self.rate:
            return weight
        with noise.numbered(np.zeros(1)):
            return self(weight[None])[0]
