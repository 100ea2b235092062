"""A transformer's activations, norms and dropout."""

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
_INT16_VALUES = 2**16
_INT16_MIN = -(2**15)


def make_norm(config: ModelConfig, width: int | None = None) -> nn.Module:
    if config.norm == "rms":
        return nn.RMSNorm(width or config.width, config.epsilon)
    return nn.LayerNorm(width or config.width, config.epsilon, bias=config.biases)


class Dropout(nn.Module):
    """Dropout whose mask, on a CPU, depends on the example and not on the rest of its batch.

    The draws have 16 bits, so the rate is rounded to a multiple of 2^-16. On a GPU and in compiled
    code it is torch's dropout, which is fused into other kernels there.
    """

    def __init__(self, rate: float):
        super().__init__()
        self.dropped_values = min(round(rate * _INT16_VALUES), _INT16_VALUES - 1)

    @property
    def rate(self) -> float:
        return self.dropped_values / _INT16_VALUES if self.training else 0.0

    def forward(self, x: Tensor, owners: np.ndarray | None = None) -> Tensor:
        """`owners` has the batch's row for each `x[i]`. By default all rows have equally many."""
        if not self.rate:
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        randomness = noise.current()
        if owners is None:
            rows = len(x) if randomness.row_keys is None else len(randomness.row_keys)
            owners = np.arange(len(x)) * rows // len(x)
        seeds = randomness.seeds(self, randomness.keys(owners))
        draws = noise.random_int16(seeds, x.shape).float()
        mask = draws.ge_(_INT16_MIN + self.dropped_values)
        mask.mul_(_INT16_VALUES / (_INT16_VALUES - self.dropped_values))
        return (x * mask).to(x.dtype)

    def shared(self, weight: Tensor) -> Tensor:
        """Drops entries of a weight, with one mask for all the examples of a step."""
        if not self.rate:
            return weight
        with noise.with_row_keys(np.zeros(1)):
            return self(weight[None])[0]
