"""Matrix products, by the faster of torch's two libraries.

On an AMD processor, MKL leaves AVX-512 unused. oneDNN uses it, and is over twice as fast there.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_MULTIPLICATIONS = 1 << 22  # multiplications, below which it makes no difference
ROWS = 32  # oneDNN compiles a kernel for each shape, so rows come in multiples of this


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    y: Any = _Linear.apply(x.flatten(0, -2), weight, bias)
    return y.unflatten(0, x.shape[:-1])


def times(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` of two matrices, where no gradient is wanted."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    return _onednn(_padded(x), weight, bias)[: len(x)]


def weight_gradient(errors: Tensor, x: Tensor) -> Tensor:
    """`errors.T @ x`. oneDNN copies its left side, so that is the narrower."""
    if not _suits_onednn(x, errors.T):
        return errors.T @ x
    errors, x = _padded(errors), _padded(x)
    if errors.shape[1] <= x.shape[1]:
        return _onednn(errors.T, x.T)
    return _onednn(x.T, errors.T).T.contiguous()


@cache
def prefers_onednn() -> bool:
    about = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and about.exists()
        and "AuthenticAMD" in about.read_text()
    )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() >= ROWS * x.shape[-1]
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and not torch.is_autocast_enabled("cpu")
        and prefers_onednn()
    )


def _padded(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 0, spare)) if (spare := -len(x) % ROWS) else x.contiguous()


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # It has no quick kernel for a weight with gaps.
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    run: Any = torch.ops.mkldnn._linear_pointwise
    return run(x, weight, bias if bias is None else bias.contiguous(), "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return times(x, weight, bias).detach()  # no view, so that it can be changed in place

    @staticmethod
    def backward(ctx: Any, *errors: Tensor) -> Any:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        padded = _padded(errors[0])
        return (
            times(padded, weight.T)[: len(x)] if needs[0] else None,
            weight_gradient(padded, _padded(x)) if needs[1] else None,
            padded.sum(dim=0) if needs[2] else None,
        )
