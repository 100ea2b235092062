"""Linear layers that use the faster of torch's two CPU libraries.

On an AMD processor, MKL leaves AVX-512 unused. oneDNN uses it, and is over twice as fast there.
"""

from functools import cache
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_MULTIPLICATIONS = 1 << 22  # In a smaller product, the library makes no difference.
# oneDNN compiles a kernel for each shape, so rows are padded to a multiple of this.
ROW_MULTIPLE = 32
MAX_PADDED_NUMBERS = 750_000  # Copying a larger matrix takes longer than compiling for it.


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    y = cast(Tensor, _OnednnLinear.apply(x.flatten(0, -2), weight, bias))
    return y.unflatten(0, x.shape[:-1])


def linear_no_grad(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`linear` for a two-dimensional `x`, where no gradient is needed."""
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    return _onednn(_pad_rows(x, weight.shape), weight, bias)[: len(x)]


def weight_gradient(output_gradient: Tensor, x: Tensor) -> Tensor:
    """Computes `output_gradient.T @ x`. oneDNN may give it in a transposed layout."""
    if not _suits_onednn(x, output_gradient.T):
        return output_gradient.T @ x
    shape = output_gradient.shape[1], x.shape[1]
    output_gradient = _pad_rows(output_gradient, shape)
    x = _pad_rows(x, shape)
    # oneDNN copies its left operand, so the narrower matrix goes there.
    if output_gradient.shape[1] <= x.shape[1]:
        return _onednn(output_gradient.T, x.T)
    return _onednn(x.T, output_gradient.T).T


@cache
def prefers_onednn() -> bool:
    cpu_info = Path("/proc/cpuinfo")
    return (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and cpu_info.exists()
        and "AuthenticAMD" in cpu_info.read_text()
    )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.numel() >= ROW_MULTIPLE * x.shape[-1]
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and not torch.is_autocast_enabled("cpu")
        and prefers_onednn()
    )


def _pad_rows(x: Tensor, weight_shape: tuple[int, ...]) -> Tensor:
    """A layer's input and the gradient of its output get the same padding."""
    is_small = len(x) * min(weight_shape) <= MAX_PADDED_NUMBERS
    padding = -len(x) % ROW_MULTIPLE if is_small else 0
    # `F.pad` would first fill the whole result.
    return torch.cat([x, x.new_zeros(padding, x.shape[1])]) if padding else x.contiguous()


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN has no fast kernel for a strided weight, unless it is merely transposed.
    if not weight.T.is_contiguous():
        weight = weight.contiguous()
    if bias is not None:
        bias = bias.contiguous()
    operator: Any = torch.ops.mkldnn._linear_pointwise
    return operator(x, weight, bias, "none", [], "")  # The last three ask for no fused activation.


class _OnednnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padded = _pad_rows(x, weight.shape)
        ctx.save_for_backward(padded, weight)
        # Autograd would not let the caller change a view in place, so it is detached.
        return linear_no_grad(padded, weight, bias)[: len(x)].detach()

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        padded, weight = ctx.saved_tensors
        rows = len(output_gradients[0])
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        gradient = _pad_rows(output_gradients[0], weight.shape)
        return (
            linear_no_grad(gradient, weight.T)[:rows] if needs_x else None,
            weight_gradient(gradient, padded).contiguous() if needs_weight else None,
            gradient.sum(dim=0) if needs_bias else None,
        )
