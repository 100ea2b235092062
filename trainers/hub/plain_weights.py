"""Refuses weights that mean something only together with scales or adapters."""

import re
from collections.abc import Iterable
from typing import Any

from ...schemas.errors import TextmillError
from .families import Config

ADAPTER_CONFIG = "adapter_config.json"
_QUANTISED_KEYS = ("quantization_config", "compression_config", "quantization")
_QUANTISED = re.compile(
    r"(weight|input|activation)_scale(_inv)?$|scale_weight$|\.(scales|SCB|qweight|qzeros|absmax)$"
    r"|zero_point$|quant_state|_packed"
)
_ADAPTER = re.compile(r"(^|\.)(lora_\w+|ia3_l|adapters?|base_layer)(\.|$)")
_MERGE = (
    "textmill reads only whole models. Merge the adapter into its base model with peft's "
    "merge_and_unload, and save the result in a new folder."
)


def require_no_adapter(name: str, has_adapter: bool) -> None:
    if has_adapter:
        raise TextmillError(f"{name} has an adapter ({ADAPTER_CONFIG}). {_MERGE}")


def require_plain_config(name: str, config: Config) -> None:
    if key := next((key for key in _QUANTISED_KEYS if config.get(key)), None):
        raise _quantised(name, f"config.json has a {key}")


def require_plain_tensors(name: str, tensors: Iterable[tuple[str, Any]]) -> None:
    for key, tensor in tensors:
        if _ADAPTER.search(key):
            raise TextmillError(f"{name} has the tensors of an adapter, such as {key}. {_MERGE}")
        if _QUANTISED.search(key):
            raise _quantised(name, f"it has the tensor {key}")
        if key.endswith(".weight") and (not tensor.is_floating_point() or tensor.itemsize < 2):
            raise _quantised(name, f"{key} is {str(tensor.dtype).removeprefix('torch.')}")


def _quantised(name: str, sign: str) -> TextmillError:
    return TextmillError(
        f"{name} is quantised ({sign}), and textmill reads only plain weights of 16 bits or more. "
        "Use the checkpoint that it was made from."
    )
