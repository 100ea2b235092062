"""A folder that `from_pretrained` opens, as weights under our own names, and back."""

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
from .families import FAMILIES, OURS, Config, new_config, read_shape, unwrapped, without_paths

WEIGHTS, HEADS = "model.safetensors", "heads.safetensors"
_BODY = ("encoder.", "decoder.", "output.")
# Tables and masks that follow from the shape, and one that T5 has and never reads.
_DERIVED = re.compile(
    r"position_ids$|embed_positions|inv_freq$|EncDecAttention\.relative_attention|\.attn\.(masked_)?bias$"
)
# Tied weights may be stored under either of their names, or both.
_COPIES = {
    "encoder.tokens.weight": r"(.*\.)?(decoder|vocab_projector|embed_tokens)\.weight",
    "head.bias": r".*\.decoder\.bias",
}


class CheckpointHead(NamedTuple):
    """What a task's class has beyond the body, under the names of `transformers`."""

    weights: dict[str, Tensor]
    config: Config


@dataclass(frozen=True)
class PretrainedCheckpoint:
    config: Config
    model_config: ModelConfig
    weights: dict[str, Tensor]  # those that we have no name for keep theirs
    name: str = ""

    @classmethod
    def new(cls, shape: ModelConfig, tokens: TextTokenizer) -> "PretrainedCheckpoint":
        return cls(new_config(shape, tokens.id("pad"), tokens.id("sep")), shape, {})

    @classmethod
    def read(cls, files: Mapping[str, Path], name: str) -> "PretrainedCheckpoint":
        config = unwrapped(read_json(files["config.json"]))
        empty = cls(config, read_shape(config, name), {}, name)
        stored, base = dict(_tensors(files, name)), FAMILIES[config["model_type"]].base
        if not any(key.startswith(base) for key in stored):  # a body that was saved alone
            stored = {base + key: tensor for key, tensor in stored.items()}
        weights = load_file(files[HEADS]) if HEADS in files else {}
        for ours, theirs in empty._names():
            if all(key in stored for key in theirs):
                parts = [stored.pop(key) for key in theirs]
                weights[ours] = empty._turned(
                    ours, parts[0] if len(parts) == 1 else torch.cat(parts)
                )
        for ours, pattern in _COPIES.items():
            for key in [key for key in stored if re.fullmatch(pattern, key)]:
                weights.setdefault(ours, stored.pop(key))
        weights = stored | weights
        output, tokens = weights.get("output.weight"), weights.get("encoder.tokens.weight")
        if tied := output is None or tokens is None or torch.equal(output, tokens):
            weights.pop("output.weight", None)
        return cls(config, replace(empty.model_config, tied=tied), weights, name)

    def load_into(self, objective: Objective) -> list[str]:
        """Gives the heads that the checkpoint lacks, in whole or part. They stay as they are."""
        own = objective.state_dict()
        given = {key: self.weights[key] for key in own if key in self.weights}
        created = {key.partition(".")[0]: None for key in own if key not in given}
        inherited = objective.inherited(self.weights)
        replace(self, weights=given | inherited).check(objective)
        objective.load_state_dict(given | inherited, strict=False)
        return list(created)

    def check(self, objective: Objective) -> None:
        """That it has the whole of the objective's body, and everything in the right shape."""
        own = objective.state_dict()
        if lacking := [key for key in own if key.startswith(_BODY) and key not in self.weights]:
            theirs = dict(self._names()).get(lacking[0], lacking)[0]
            raise TextmillError(
                f"{self.name} lacks {len(lacking)} of the tensors that its config.json calls for, "
                f"such as {theirs}."
            )
        for key, tensor in self.weights.items():
            if key in own and tensor.shape != own[key].shape:
                raise TextmillError(
                    f"{self.name}: {key} has the shape {[*tensor.shape]}, and its config.json "
                    f"calls for {[*own[key].shape]}."
                )

    def write(
        self, folder: Path, tokens: TextTokenizer, task: CheckpointHead | None = None
    ) -> None:
        """What the family's class has no place for goes to `heads.safetensors`."""
        kind, shape, rest = self.config["model_type"], self.model_config, dict(self.weights)
        theirs = dict(task.weights if task else {})
        if shape.decoder_layers and shape.tied and not shape.scaled_output:
            rest["output.weight"] = rest["encoder.tokens.weight"]
        for ours, keys in self._names():
            if ours in rest:
                theirs |= zip(
                    keys, self._turned(ours, rest.pop(ours)).chunk(len(keys)), strict=True
                )
        if kind == OURS:
            theirs = {key: rest.pop(key) for key in [*rest] if key.startswith((*_BODY, "head."))}
        if kind == "roformer":
            table = sinusoid_table(shape.length, sinusoid_frequencies(shape.width // shape.heads))
            sines_first = torch.cat([table[:, ::2], table[:, 1::2]], dim=1)
            theirs["roformer.encoder.embed_positions.weight"] = sines_first
        for name, tensors in ((WEIGHTS, theirs), (HEADS, rest)):
            if tensors:
                own = {
                    key: t.clone(memory_format=torch.contiguous_format)
                    for key, t in tensors.items()
                }
                save_file(own, folder / name, {"format": "pt"})
        config = self._written_config(tokens) | (task.config if task else {})
        write_json(folder / "config.json", config)
        pairs = task is not None  # which the head has learned in textmill's template
        segments = pairs and shape.segments > 1
        tokens = tokens.following(tokens.template(shape.causal), pairs, segments)
        self._write_tokenizer(folder, tokens, fills_blanks=not (shape.causal or task))

    def _turned(self, name: str, tensor: Tensor) -> Tensor:
        is_turned = FAMILIES[self.config["model_type"]].transposes and ".blocks." in name
        return tensor.t() if is_turned else tensor

    def _written_config(self, tokens: TextTokenizer) -> Config:
        kind = self.config["model_type"]
        if kind == OURS:
            return self.config | {"shape": asdict(self.model_config)}
        stale = ("_name_or_path", "torch_dtype", "auto_map", "id2label", "label2id", "problem_type")
        kept = {key: value for key, value in self.config.items() if key not in stale}
        if self.model_config.causal:
            kept |= {"bos_token_id": tokens.start, "eos_token_id": tokens.id("sep")}
        return without_paths(kept) | {
            "architectures": [FAMILIES[kind].architecture],
            "vocab_size": self.model_config.vocabulary,
            "dtype": "float32",
        }

    def _write_tokenizer(self, folder: Path, tokens: TextTokenizer, fills_blanks: bool) -> None:
        inputs = [
            "input_ids",
            *["token_type_ids"] * (self.model_config.segments > 1),
            "attention_mask",
        ]
        first = tokens.roles.get(
            "sep" if self.model_config.causal else "cls"
        )  # unless it has a `bos`
        ends = {"bos_token": first, "eos_token": tokens.roles["sep"]}
        config = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": self.model_config.length,
            "model_input_names": inputs,
            "clean_up_tokenization_spaces": False,
        }
        named = {role: name for role, name in ends.items() if name}
        tokens.write(folder, fills_blanks, **named | config)

    def _names(self) -> Iterator[tuple[str, list[str]]]:
        """Each tensor that the family may have, under our name and theirs."""
        layers = range(max(self.model_config.layers, self.model_config.decoder_layers))
        for ours, theirs in FAMILIES[self.config["model_type"]].names(self.model_config).items():
            for layer in layers if "{}" in ours else [0]:
                for kind in ("bias",) if ours == "head" else ("weight", "bias"):
                    yield (
                        f"{ours.format(layer)}.{kind}",
                        [f"{t.format(layer)}.{kind}" for t in theirs],
                    )


def stored_tensors(files: Mapping[str, Path], name: str) -> Iterator[tuple[str, Tensor]]:
    """Under the names and with the types that they have in the files."""
    for file, path in files.items():
        if file == HEADS or not file.endswith((".safetensors", ".bin")):
            continue
        try:
            is_pickle = file.endswith(".bin")
            stored = torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path)
        except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
            raise TextmillError(f"{name}: {file} is damaged, or holds more than tensors.") from None
        yield from stored.items()


def _tensors(files: Mapping[str, Path], name: str) -> Iterator[tuple[str, Tensor]]:
    for key, tensor in stored_tensors(files, name):
        if not _DERIVED.search(key):
            key = key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
            yield key, tensor.float() if tensor.is_floating_point() else tensor
