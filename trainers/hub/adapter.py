"""Exports the adapter of a model that was trained with LoRA, as a folder that `peft` opens."""

import shutil
from pathlib import Path

from ...schemas.errors import TextmillError
from .plain_weights import ADAPTER_CONFIG

# The model's own weights are merged. Under peft's names, these would be applied a second time.
LORA_CONFIG = "lora.json"
LORA_WEIGHTS = "lora.weights"


def write_adapter(model: Path, name: str, out: Path) -> str:
    if not (model / LORA_WEIGHTS).is_file():
        raise TextmillError(f"{name} has no adapter. Only a gpt with the key `lora` has one.")
    shutil.copyfile(model / LORA_CONFIG, out / ADAPTER_CONFIG)
    shutil.copyfile(model / LORA_WEIGHTS, out / "adapter_model.safetensors")
    return "peft opens this adapter, on top of the model's init."
