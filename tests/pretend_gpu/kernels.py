"""Attention and the LSTM, which a GPU has fused kernels for. A call that those refuse fails."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves, tree_map_only

from .autocast import cast
from .tensors import NAME, PretendTensor


class _Move(torch.autograd.Function):
    """To the other side, without a wait."""

    @staticmethod
    def forward(ctx, tensor):
        return tensor.on_host.clone() if not tensor.is_cpu else PretendTensor(tensor.clone())

    @staticmethod
    def backward(ctx, gradient):
        return PretendTensor(gradient) if gradient.is_cpu else gradient.on_host


def _check_attention(queries, keys, values, mask=None, *_, **__):
    if mask is not None and mask.shape[-1] > 1 and mask.stride(-1) != 1:
        raise RuntimeError("No fused attention takes a mask whose last axis is strided.")


def _check_lstm(x, state, weights, *_, **options):
    if torch.is_autocast_enabled(NAME):
        raise RuntimeError("cuDNN would run this LSTM in fp16, whose small gradients vanish.")
    if torch.is_grad_enabled() and x.requires_grad and not options.get("train", True):
        raise RuntimeError("cuDNN has no gradient for an LSTM outside training.")


def _run_on_host(function, check, *args, **kwargs):
    if args[0].is_cpu:
        return function(*args, **kwargs)
    if torch.is_autocast_enabled(NAME):
        args = cast(args, torch.get_autocast_dtype(NAME))
    check(*args, **kwargs)
    dtype = args[0].dtype
    if any(
        each.is_cpu or each.dtype != dtype for each in filter(torch.is_tensor, tree_leaves(args))
    ):
        raise RuntimeError(f"{function.__name__} got tensors of two devices or types.")
    result = function(
        *tree_map_only(torch.Tensor, lambda t: _Move.apply(t).float(), args), **kwargs
    )
    return tree_map_only(torch.Tensor, lambda t: _Move.apply(t.to(dtype)), result)


def register():
    attention = F.scaled_dot_product_attention
    F.scaled_dot_product_attention = partial(_run_on_host, attention, _check_attention)
    torch.lstm = torch._VF.lstm = partial(_run_on_host, torch.lstm, _check_lstm)
