"""Reads a folder that `from_pretrained` opens as weights under our names, and writes one back."""

import pickle
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json, write_json
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..neural.objective import Objective
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.positions import sinusoid_frequencies, sinusoid_table
from .families import (
    CONFIG,
    FAMILIES,
    TEXTMILL_MODEL_TYPE,
    Family,
    HubConfig,
    new_hub_config,
    read_model_config,
    transformer_config,
    without_paths,
)
from .wrapped_families import read_wrapped, wrapped_family

WEIGHTS = "model.safetensors"
HEADS = "heads.safetensors"
_BODY_PREFIXES = ("encoder.", "decoder.", "output.")
# Tables and masks that follow from the config, and one that T5 has and never reads.
_IGNORED_TENSORS = re.compile(
    r"position_ids$|embed_positions|inv_freq$|EncDecAttention\.relative_attention"
    r"|\.attn\.(masked_)?bias$"
)
# Tied weights may be stored under either of their names, or both.
_TIED_ALIASES = {
    "encoder.tokens.weight": r"(.*\.)?(decoder|vocab_projector|embed_tokens)\.weight",
    "head.bias": r".*\.decoder\.bias",
}
# These describe the checkpoint that training started from, and may be false of ours.
_STALE_CONFIG_KEYS = (
    "_name_or_path",
    "torch_dtype",
    "auto_map",
    "id2label",
    "label2id",
    "problem_type",
)


class CheckpointHead(NamedTuple):
    """A task's weights and config keys beyond the body's, under the names of `transformers`."""

    weights: dict[str, Tensor]
    config: HubConfig


@dataclass(frozen=True)
class PretrainedCheckpoint:
    config: HubConfig
    model_config: ModelConfig
    weights: dict[str, Tensor]  # A tensor that we have no name for keeps its stored name.
    name: str = ""  # for error messages

    @classmethod
    def new(cls, config: ModelConfig, tokenizer: TextTokenizer) -> "PretrainedCheckpoint":
        """A checkpoint that has no weights yet."""
        hub_config = new_hub_config(config, pad_id=tokenizer.id("pad"), end_id=tokenizer.id("sep"))
        return cls(hub_config, config, weights={})

    @classmethod
    def read(
        cls, files: Mapping[str, Path], name: str, wraps: bool = False
    ) -> "PretrainedCheckpoint":
        """With `wraps`, `transformers` runs its layers even if ours could."""
        config = transformer_config(read_json(files[CONFIG]))
        model_config = read_model_config(config, name, wraps)
        stored = dict(_normalised_tensors(files, name))
        heads = load_file(files[HEADS]) if HEADS in files else {}
        if model_config.wrapped:
            model_config, weights = read_wrapped(model_config, stored, name)
            weights = heads | weights
        else:
            weights = cls(config, model_config, {})._to_our_names(stored, heads)

        output = weights.get("output.weight")
        embeddings = weights.get("encoder.tokens.weight")
        is_tied = output is None or embeddings is None or torch.equal(output, embeddings)
        if is_tied:
            weights.pop("output.weight", None)
        return cls(config, replace(model_config, tied=is_tied), weights, name)

    def load_into(self, objective: Objective) -> list[str]:
        """Loads the weights, and returns the names of the heads that the checkpoint lacks.

        Those heads, or the parts of them that are missing, keep their starting weights.
        """
        keys = list(objective.state_dict())
        weights = {key: self.weights[key] for key in keys if key in self.weights}
        missing_heads = [key.partition(".")[0] for key in keys if key not in weights]
        weights |= objective.inherited(self.weights)
        replace(self, weights=weights).check(objective)
        objective.load_state_dict(weights, strict=False)
        return list(dict.fromkeys(missing_heads))

    def check(self, objective: Objective) -> None:
        """Raises if it lacks a tensor of the objective's body, or has any in the wrong shape."""
        expected = objective.state_dict()
        body = [key for key in expected if key.startswith(_BODY_PREFIXES)]
        if missing := [key for key in body if key not in self.weights]:
            hub_names = dict(self._name_pairs()).get(missing[0], [missing[0]])
            raise TextmillError(
                f"{self.name} lacks {len(missing)} of the tensors that its config.json calls for, "
                f"such as {hub_names[0]}."
            )
        for key, tensor in self.weights.items():
            if key in expected and tensor.shape != expected[key].shape:
                raise TextmillError(
                    f"{self.name}: {key} has the shape {list(tensor.shape)}, and its config.json "
                    f"calls for {list(expected[key].shape)}."
                )

    def write(
        self, folder: Path, tokenizer: TextTokenizer, task: CheckpointHead | None = None
    ) -> None:
        """Weights that the family's class has no place for go to `heads.safetensors`."""
        hub_weights, other_weights = self._to_hub_names()
        hub_config = self._config_to_write(tokenizer)
        if task:
            hub_weights = task.weights | hub_weights
            hub_config |= task.config
        _save(hub_weights, folder / WEIGHTS)
        _save(other_weights, folder / HEADS)
        write_json(folder / CONFIG, hub_config)
        self._write_tokenizer(folder, tokenizer, has_task=task is not None)

    @property
    def architecture(self) -> str:
        """The class of `transformers` that opens it, if there is one."""
        config = self.model_config
        return (wrapped_family(config) if config.wrapped else self._family).architecture

    @property
    def _model_type(self) -> str:
        return self.config["model_type"]

    @property
    def _family(self) -> Family:
        return FAMILIES[self._model_type]

    def _to_our_names(
        self, stored: dict[str, Tensor], heads: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        prefix = self._family.base
        if not any(key.startswith(prefix) for key in stored):  # The body was saved alone.
            stored = {prefix + key: tensor for key, tensor in stored.items()}
        weights = dict(heads)
        for name, hub_names in self._name_pairs():
            if all(key in stored for key in hub_names):
                parts = [stored.pop(key) for key in hub_names]
                stacked = parts[0] if len(parts) == 1 else torch.cat(parts)
                weights[name] = self._transpose_if_needed(name, stacked)
        for name, pattern in _TIED_ALIASES.items():
            for alias in [key for key in stored if re.fullmatch(pattern, key)]:
                weights.setdefault(name, stored.pop(alias))
        return stored | weights

    def _to_hub_names(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The weights of the family's class under its names, and the others under ours."""
        config = self.model_config
        remaining = dict(self.weights)
        if config.decoder_layers and config.tied and not config.scaled_output:
            # To `transformers`, a tied T5 is also a scaled one, so this one is stored as untied.
            remaining["output.weight"] = remaining["encoder.tokens.weight"]
        if self._model_type == TEXTMILL_MODEL_TYPE:
            main = [key for key in remaining if key.startswith((*_BODY_PREFIXES, "head."))]
            return {key: remaining.pop(key) for key in main}, remaining

        hub_weights = {}
        for name, hub_names in self._name_pairs():
            if name in remaining:
                stacked = self._transpose_if_needed(name, remaining.pop(name))
                is_qkv = len(hub_names) == len(config.qkv_widths)
                parts = (
                    stacked.split(config.qkv_widths) if is_qkv else stacked.chunk(len(hub_names))
                )
                hub_weights.update(zip(hub_names, parts, strict=True))
        if self._model_type == "roformer" and not config.wrapped:
            frequencies = sinusoid_frequencies(config.width // config.heads)
            table = sinusoid_table(config.length, frequencies)
            sines_first = torch.cat([table[:, ::2], table[:, 1::2]], dim=1)
            hub_weights["roformer.encoder.embed_positions.weight"] = sines_first
        return hub_weights, remaining

    def _transpose_if_needed(self, name: str, tensor: Tensor) -> Tensor:
        return (
            tensor.t() if name.startswith("encoder.blocks.") and self._family.transposes else tensor
        )

    def _name_pairs(self) -> Iterator[tuple[str, list[str]]]:
        """Each tensor that the family may have: our name, and theirs for each of its parts."""
        config = self.model_config
        if config.wrapped:
            yield from ((ours, [theirs]) for ours, theirs in wrapped_family(config).names.items())
            return
        all_layers = range(max(config.layers, config.decoder_layers))
        for module, hub_modules in self._family.names(config).items():
            layers = all_layers if "{}" in module else [0]
            parameters = ["bias"] if module == "head" else ["weight", "bias"]
            for layer in layers:
                for parameter in parameters:
                    hub_names = [f"{part.format(layer)}.{parameter}" for part in hub_modules]
                    yield f"{module.format(layer)}.{parameter}", hub_names

    def _config_to_write(self, tokenizer: TextTokenizer) -> HubConfig:
        if self._model_type == TEXTMILL_MODEL_TYPE:
            return self.config | {"shape": asdict(self.model_config)}
        config = {key: value for key, value in self.config.items() if key not in _STALE_CONFIG_KEYS}
        if self.model_config.causal:
            config |= {"bos_token_id": tokenizer.start, "eos_token_id": tokenizer.id("sep")}
            config["tie_word_embeddings"] = self.model_config.tied
        return without_paths(config) | {
            "architectures": [self.architecture],
            "vocab_size": self.model_config.vocabulary,
            "dtype": "float32",
        }

    def _write_tokenizer(self, folder: Path, tokenizer: TextTokenizer, has_task: bool) -> None:
        config = self.model_config
        has_segments = config.segments > 1
        # A task's head has learned pairs of texts in textmill's template, so that is written too.
        template = tokenizer.template(config.causal)
        tokenizer = tokenizer.with_template(
            template, pairs=has_task, segments=has_task and has_segments
        )

        input_names = ["input_ids", "attention_mask"]
        if has_segments:
            input_names.insert(1, "token_type_ids")
        # A tokenizer that has a `bos` of its own keeps it.
        ends = {
            "bos_token": tokenizer.roles.get("sep" if config.causal else "cls"),
            "eos_token": tokenizer.roles["sep"],
        }
        options = {role: token for role, token in ends.items() if token} | {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": config.length,
            "model_input_names": input_names,
            "clean_up_tokenization_spaces": False,
        }
        fills_blanks = not (config.causal or has_task)
        tokenizer.write(folder, fills_blanks, **options)


def stored_tensors(files: Mapping[str, Path], name: str) -> Iterator[tuple[str, Tensor]]:
    """A checkpoint's tensors, with the names and dtypes that they have in its files."""
    for file, path in files.items():
        if file == HEADS or not file.endswith((".safetensors", ".bin")):
            continue
        try:
            is_pickle = file.endswith(".bin")
            stored = torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path)
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
            raise TextmillError(f"{name}: {file} is damaged, or holds more than tensors.") from None
        yield from stored.items()


def _normalised_tensors(files: Mapping[str, Path], name: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors that we read, in single precision, and with today's names for norms."""
    for key, tensor in stored_tensors(files, name):
        if not _IGNORED_TENSORS.search(key):
            key = key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            yield key, tensor.float() if tensor.is_floating_point() else tensor


def _save(tensors: Mapping[str, Tensor], path: Path) -> None:
    if tensors:
        # safetensors refuses tensors that are strided, or that share their memory.
        copies = {key: t.clone(memory_format=torch.contiguous_format) for key, t in tensors.items()}
        save_file(copies, path, {"format": "pt"})
