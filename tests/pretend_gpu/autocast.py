"""CUDA's rules of mixed precision, which differ from the CPU's. torch's headers list them."""

import re
from functools import partial
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .tensors import NAME, PretendTensor

DISPATCH_KEY = "AutocastPrivateUse1"
_libraries = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")


def cast(values, dtype):
    def convert(tensor):
        return tensor.to(dtype) if _is_castable(tensor) else tensor

    return tree_map_only(PretendTensor, convert, values)


def _is_castable(tensor):
    return tensor.dtype in (torch.float16, torch.bfloat16, torch.float32)


def _in_half_precision(operator, arguments):
    return cast(arguments, torch.get_autocast_dtype(NAME))


def _in_full_precision(operator, arguments):
    return cast(arguments, torch.float32)


def _with_full_precision_result(operator, arguments):
    args, kwargs = arguments
    place = [argument.name for argument in operator._schema.arguments].index("dtype")
    if not _is_castable(args[0]) or any(args[place:]) or kwargs.get("dtype"):
        return arguments
    return args[:place], kwargs | {"dtype": torch.float32}


def _in_widest_precision(operator, arguments):
    dtypes = {leaf.dtype for leaf in tree_leaves(arguments) if isinstance(leaf, PretendTensor)}
    policy = _in_full_precision if torch.float32 in dtypes else _in_half_precision
    return policy(operator, arguments)


POLICIES = {
    "LOWER_PRECISION_FP": _in_half_precision,
    "FP32": _in_full_precision,
    "FP32_SET_OPT_DTYPE": _with_full_precision_result,
    "PROMOTE": _in_widest_precision,
}


def _call(operator, policy, *args, **kwargs):
    torch.set_autocast_enabled(NAME, False)
    try:
        args, kwargs = policy(operator, (args, kwargs))
        return operator(*args, **kwargs)
    finally:
        torch.set_autocast_enabled(NAME, True)


def register():
    everything, aten = _libraries
    everything.fallback(torch.library.fallthrough_kernel, DISPATCH_KEY)
    header = Path(torch.__file__).with_name("include").joinpath("ATen/autocast_mode.h").read_text()
    for name, policy in POLICIES.items():
        macro = header.split(f"#define AT_FORALL_{name}(_)")[1].partition("\n\n")[0]
        for packet, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", macro):
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(operator, partial(_call, operator, policy), DISPATCH_KEY)
