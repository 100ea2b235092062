"""Low-rank adaptation (Hu et al. 2022), through `peft`: only small added matrices are trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from ...schemas.config.recipe import is_hub_name
from ...schemas.methods.neural import NeuralSettings
from ...schemas.storage.atomic import write_json
from ..hub.adapter import LORA_CONFIG, LORA_WEIGHTS
from ..job import Job

ALPHA_PER_RANK = 2
_PEFT_PREFIX = "base_model.model."


def add_adapter(network: Any, rank: int, earlier: Path | None) -> None:
    """Freezes a `Gpt` on a wrapped transformer. `earlier` is an adapter to go on from."""
    body = network.requires_grad_(False).encoder.body
    config = LoraConfig(
        r=rank,
        lora_alpha=ALPHA_PER_RANK * rank,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in body.modules()),
    )
    network.encoder.body = adapted = get_peft_model(body, config)
    if earlier:
        prefix = f"{_PEFT_PREFIX}{body.base_model_prefix}."
        set_peft_model_state_dict(adapted, _renamed(load_file(earlier), prefix, _PEFT_PREFIX))


def merge_adapter(network: Any, job: Job[NeuralSettings], folder: Path) -> None:
    """Folds the adapter into the network, after writing it as one of the whole language model."""
    adapted = network.encoder.body
    weights = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    prefix = f"{_PEFT_PREFIX}{adapted.base_model_prefix}."
    save_file(_renamed(weights, _PEFT_PREFIX, prefix), folder / LORA_WEIGHTS, {"format": "pt"})
    config = adapted.peft_config["default"]
    init = str(job.settings.init)
    is_on_hub = job.inputs["init"].stage == "init" and is_hub_name(init)  # and not in the recipe
    repository, _, revision = init.partition("@") if is_on_hub else (None, None, None)
    fields = {key: getattr(config, key) for key in ("r", "lora_alpha", "fan_in_fan_out")} | {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": repository,
        "revision": revision or None,
        "target_modules": sorted(config.target_modules),
    }
    write_json(folder / LORA_CONFIG, fields)
    network.encoder.body = adapted.merge_and_unload()


def _renamed(weights: Mapping[str, Tensor], old: str, new: str) -> dict[str, Tensor]:
    return {new + name.removeprefix(old): weight for name, weight in weights.items()}
