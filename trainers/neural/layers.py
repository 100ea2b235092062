"""The small parts of a transformer."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .shape import Shape

ACTIVATIONS = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


def norm_of(shape: Shape, width: int | None = None) -> nn.Module:
    if shape.norm == "rms":
        return nn.RMSNorm(width or shape.width, shape.epsilon)
    return nn.LayerNorm(width or shape.width, shape.epsilon, bias=shape.biases)


class Dropout(nn.Module):
    """On a CPU, torch's own dropout takes as long as a small layer's matrix products.

    This one cuts four 16-bit draws from each random number, so its rate is a multiple of 2^-16.
    """

    def __init__(self, rate: float):
        super().__init__()
        self.dropped = min(round(rate * 2**16), 2**16 - 1)

    @property
    def rate(self) -> float:
        return self.dropped / 2**16 if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape).to(x.dtype)
        return x * draws.ge_(self.dropped - 2**15).mul_(2**16 / (2**16 - self.dropped))
