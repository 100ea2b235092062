"""Refuses quantised checkpoints and adapters, whose weights are of no use by themselves."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from ...schemas.errors import TextmillError
from .families import HubConfig

if TYPE_CHECKING:
    from torch import Tensor

ADAPTER_CONFIG = "adapter_config.json"
_QUANTISED_CONFIG_KEYS = ("quantization_config", "compression_config", "quantization")
_QUANTISED_TENSOR = re.compile(
    r"(weight|input|activation)_scale(_inv)?$|scale_weight$|\.(scales|SCB|qweight|qzeros|absmax)$"
    r"|zero_point$|quant_state|_packed"
)
_ADAPTER_TENSOR = re.compile(r"(^|\.)(lora_\w+|ia3_l|adapters?|base_layer)(\.|$)")
_MERGE_ADVICE = (
    "textmill reads only whole models. Merge the adapter into its base model with peft's "
    "merge_and_unload, and save the result in a new folder."
)


def require_no_adapter(name: str, has_adapter: bool) -> None:
    if has_adapter:
        raise TextmillError(f"{name} has an adapter ({ADAPTER_CONFIG}). {_MERGE_ADVICE}")


def require_plain_config(name: str, config: HubConfig) -> None:
    for key in _QUANTISED_CONFIG_KEYS:
        if config.get(key):
            raise _quantised_error(name, f"config.json has a {key}")


def require_plain_tensors(name: str, tensors: Iterable[tuple[str, "Tensor"]]) -> None:
    for key, tensor in tensors:
        if _ADAPTER_TENSOR.search(key):
            raise TextmillError(
                f"{name} has the tensors of an adapter, such as {key}. {_MERGE_ADVICE}"
            )
        if _QUANTISED_TENSOR.search(key):
            raise _quantised_error(name, f"it has the tensor {key}")
        if key.endswith(".weight") and (not tensor.is_floating_point() or tensor.itemsize < 2):
            raise _quantised_error(name, f"{key} is {str(tensor.dtype).removeprefix('torch.')}")


def _quantised_error(name: str, evidence: str) -> TextmillError:
    return TextmillError(
        f"{name} is quantised ({evidence}), and textmill reads only plain weights of 16 bits or "
        "more. Use the checkpoint that it was made from."
    )
