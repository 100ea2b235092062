"""The checkpoints that a recipe starts from. The `init` stage copies them into the workspace."""

import json
import math
import re
import shutil
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...schemas.config.recipe import is_hub_name
from ...schemas.config.tokens import CheckpointImport, TaskCheckpointImport
from ...schemas.errors import TextmillError
from ...schemas.sources.file_segments import content_id
from ...schemas.storage.paths import Location, children, local_copy, locate
from ...schemas.workspace.artifacts import File, Part, fingerprint
from ...schemas.workspace.versions import find_model
from ...trainers.hub import embedder
from ...trainers.hub.embedder import EmbedderConfig
from ...trainers.hub.families import read_model_config
from ...trainers.hub.plain_weights import (
    ADAPTER_CONFIG,
    require_no_adapter,
    require_plain_config,
    require_plain_tensors,
)
from ...trainers.integrity import require_intact
from ...trainers.neural.transformer.model_config import ModelConfig
from ...trainers.tasks.files import VECTORS_FILE, backbone_files
from .downloads import download

# The first of these that a checkpoint has is used. An index lists the shards of the weights.
_WEIGHT_FILES = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]
_RELEVANT_FILES = re.compile(
    r"(tokenizer|special_tokens|added_tokens|vocab|merges|config|heads|(pytorch_)?model).*"
)


class InitCheckpoint:
    """A checkpoint in a folder or on the hub. Nothing large is downloaded until it is needed."""

    def __init__(self, init: CheckpointImport):
        self.name = init.name
        self._needs_weights = init.weights
        self._repository, _, self._revision = init.name.partition("@")

    @cached_property
    def digest(self) -> str:
        if not is_hub_name(self.name):
            files = [
                file
                for file in children(self._folder)
                if _RELEVANT_FILES.fullmatch(file.name) and file.is_file()
            ]
            return fingerprint(sorted((file.name, content_id(file)) for file in files))
        # The hub's cache names a file's folder after its commit. Pinning that revision makes all
        # later downloads come from the same commit.
        first = self._find("config.json") or self._find("tokenizer.json")
        self._revision = (first or self._require("config.json")).parent.name
        return self._revision

    @cached_property
    def model_config(self) -> ModelConfig:
        config = self._read_json("config.json")
        require_plain_config(self.name, config)
        return read_model_config(config, self.name)

    @cached_property
    def is_embedder(self) -> bool:
        if is_hub_name(self.name) and not self._read_bytes(embedder.MODULES):
            return False
        return embedder.is_embedder(self.name, self._read_bytes)

    def require_tagger(self) -> None:
        """Refuses a checkpoint that cannot serve as a named entity tagger."""
        labels = self._read_json("config.json").get("id2label") or {}
        is_encoder = not (self.model_config.decoder_layers or self.model_config.causal)
        if not is_encoder or "O" not in dict(labels).values():
            raise TextmillError(
                f"knowledge.tagger: {self.name} tags no names: its config.json has no label O. "
                "Choose a model for token classification, such as dslim/bert-base-NER."
            )

    def copy_to(self, folder: Location) -> Part:
        """Copies the checkpoint, so that workers need neither the hub nor the user's folder."""
        from ...transforms.text.tokenizers.pretrained import read_tokenizer
        from ...transforms.text.tokenizers.tokenizer import FILES

        if not is_hub_name(self.name):
            require_intact(self._folder, self.name)
        weight_files = self._weight_files() if self._needs_weights else []
        tokenizer = read_tokenizer(self.name, self._read_bytes)
        texts = (tokenizer.tokenizer.to_str(), json.dumps(tokenizer.config))
        files = {
            name: _write(folder / name, text.encode())
            for name, text in zip(FILES, texts, strict=True)
        }
        files |= {path.name: _copy(path, folder / path.name) for path in weight_files}
        if self._needs_weights:
            self._check_weights({name: file.local() for name, file in files.items()})
        return Part().with_files(files, vocabulary=len(tokenizer), megabytes=_megabytes(files))

    def _check_weights(self, files: dict[str, Path]) -> None:
        from ...trainers.encoders.model import read_network
        from ...trainers.hub.checkpoint import stored_tensors
        from ...trainers.language.neural import build_predictor, read_predictor

        require_plain_tensors(self.name, stored_tensors(files, self.name))
        if self.model_config.causal:
            read_predictor(files, build_predictor, self.name)
        else:
            read_network(files, self.name)

    def _weight_files(self) -> list[Location]:
        require_plain_config(self.name, self._read_json("config.json"))
        require_no_adapter(self.name, self._find(ADAPTER_CONFIG) is not None)
        weights = next(filter(None, map(self._find, _WEIGHT_FILES)), None)
        if not weights:
            raise TextmillError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")
        names = [weights.name]
        if weights.name.endswith(".index.json"):
            shards = self._read_json(weights.name).get("weight_map", {}).values()
            names = sorted({Path(shard).name for shard in shards})
        files = [self._require(name) for name in ["config.json", *names]]
        if heads := self._find("heads.safetensors"):
            files.append(heads)
        return files

    def _read_json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._require(name).read_bytes()))
        except (ValueError, TypeError):
            raise TextmillError(f"{self.name}: {name} is not a JSON object.") from None

    def _read_bytes(self, name: str) -> bytes | None:
        path = self._find(name)
        return path.read_bytes() if path else None

    def _require(self, name: str) -> Location:
        if path := self._find(name):
            return path
        require_no_adapter(self.name, self._find(ADAPTER_CONFIG) is not None)
        if is_hub_name(self.name):
            raise TextmillError(f"{self.name} is no folder, and the hub has no {name} for it.")
        raise TextmillError(f"{self.name} has no {name}. Is it a checkpoint of transformers?")

    @cached_property
    def _folder(self) -> Location:
        path = locate(self.name)
        if path.parent.name == "models" and (path.parent.parent / "versions").exists():
            return find_model(path)
        if children(path):
            return path
        if path.is_file():
            raise TextmillError(f"The checkpoint {self.name} is a file. Name its folder.")
        raise TextmillError(f"The checkpoint {self.name} is empty or does not exist.")

    def _find(self, name: str) -> Location | None:
        if is_hub_name(self.name):
            return download(self._repository, self._revision or None, name)
        return self._folder / name if (self._folder / name).is_file() else None


class TaskCheckpoint(InitCheckpoint):
    """A task starts from a checkpoint, from any textmill model, or from a file of vectors."""

    @cached_property
    def digest(self) -> str:
        if files := self._textmill_files:
            return fingerprint(sorted((name, content_id(path)) for name, path in files.items()))
        digest = super().digest
        return fingerprint(digest, self._embedder) if self._embedder else digest

    def copy_to(self, folder: Location) -> Part:
        if not self._textmill_files:
            part = super().copy_to(folder)
            if self._embedder:
                part.files[embedder.FILE] = _write(folder / embedder.FILE, self._embedder.dump())
            return part
        if not locate(self.name).is_file():
            require_intact(self._folder, self.name)
        files = {name: _copy(path, folder / name) for name, path in self._textmill_files.items()}
        return Part().with_files(files, megabytes=_megabytes(files))

    @cached_property
    def _embedder(self) -> EmbedderConfig | None:
        if not self.is_embedder:
            return None
        return EmbedderConfig.read(
            self.name, self._read_bytes, self.model_config.width, self.model_config.length
        )

    @cached_property
    def _textmill_files(self) -> dict[str, Location]:
        """The files of a textmill model or of vectors, which are copied as they are."""
        if is_hub_name(self.name):
            return {}
        path = locate(self.name)
        if path.is_file():
            return {VECTORS_FILE: path}
        files = {file.name: file for file in children(self._folder) if file.is_file()}
        if "model.json" not in files and (self._folder / "models").exists():
            find_model(self._folder)  # it explains that a workspace is not a model
        return backbone_files(files) if "model.json" in files else {}


def checkpoint_for(init: CheckpointImport) -> InitCheckpoint:
    return TaskCheckpoint(init) if isinstance(init, TaskCheckpointImport) else InitCheckpoint(init)


def _megabytes(files: dict[str, File]) -> int:
    return math.ceil(sum(file.size for file in files.values()) / 10**6)


def _write(target: Location, data: bytes) -> File:
    return File.write(target, partial(Path.write_bytes, data=data))


def _copy(source: Location, target: Location) -> File:
    with local_copy(source) as path:
        return File.write(target, partial(shutil.copyfile, path))
