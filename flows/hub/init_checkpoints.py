"""The checkpoints that a recipe starts from: checked at once, and brought in by `init`."""

import json
import re
import shutil
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...schemas.config.recipe import is_hub_name
from ...schemas.config.tokens import Init, TaskInit
from ...schemas.errors import TextmillError
from ...schemas.sources.file_segments import content_of
from ...schemas.storage.paths import Location, children, locate, on_disk
from ...schemas.workspace.artifacts import File, Part, fingerprint
from ...schemas.workspace.versions import find_model
from ...trainers.hub import embedder
from ...trainers.hub.embedder import Embedder
from ...trainers.hub.families import read_shape
from ...trainers.hub.plain_weights import (
    ADAPTER_CONFIG,
    require_no_adapter,
    require_plain_config,
    require_plain_tensors,
)
from ...trainers.integrity import require_intact
from ...trainers.neural.transformer.model_config import ModelConfig
from ...trainers.tasks.files import VECTORS_FILE, own_files
from .downloads import download

# The first that a checkpoint has is read. An index lists further files.
_WEIGHTS = [
    f"{n}{i}" for n in ("model.safetensors", "pytorch_model.bin") for i in ("", ".index.json")
]
_READ = re.compile(
    r"(tokenizer|special_tokens|added_tokens|vocab|merges|config|heads|(pytorch_)?model).*"
)


class Start:
    """A folder, or a model of the hub. Nothing large is fetched until it is needed."""

    def __init__(self, init: Init):
        self.name, self._weights = init.name, init.weights
        self._repository, _, self._revision = init.name.partition("@")

    @cached_property
    def digest(self) -> str:
        if not is_hub_name(self.name):
            files = (f for f in children(self._folder) if _READ.fullmatch(f.name) and f.is_file())
            return fingerprint(sorted((file.name, content_of(file)) for file in files))
        # All files then come from one commit, whose name the hub's cache gives to their folder.
        first = self._find("config.json") or self._find("tokenizer.json")
        self._revision = (first or self._require("config.json")).parent.name
        return self._revision

    @cached_property
    def model_config(self) -> ModelConfig:
        config = self._fields("config.json")
        require_plain_config(self.name, config)
        return read_shape(config, self.name)

    @cached_property
    def is_embedder(self) -> bool:
        if is_hub_name(self.name) and not self._bytes(embedder.MODULES):
            return False
        return embedder.is_embedder(self.name, self._bytes)

    def require_tags(self) -> None:
        config = self._fields("config.json")
        if (
            self.model_config.decoder_layers
            or self.model_config.causal
            or "O" not in dict(config.get("id2label") or {}).values()
        ):
            raise TextmillError(
                f"knowledge.tagger: {self.name} tags no names: its config.json has no label O. "
                "Choose a model for token classification, such as dslim/bert-base-NER."
            )

    def bring(self, folder: Location) -> Part:
        """Workers then need neither the hub nor the user's folder."""
        from ...transforms.text.tokenizers.pretrained import read_tokenizer
        from ...transforms.text.tokenizers.tokenizer import FILES

        if not is_hub_name(self.name):
            require_intact(self._folder, self.name)
        places = self._weight_files() if self._weights else []
        tokens, files = read_tokenizer(self.name, self._bytes), {}
        texts = tokens.tokenizer.to_str(), json.dumps(tokens.config)
        for name, text in zip(FILES, texts, strict=True):
            files[name] = File.write(folder / name, partial(Path.write_bytes, data=text.encode()))
        files |= {place.name: _copy(place, folder / place.name) for place in places}
        if self._weights:
            self._check({name: file.local() for name, file in files.items()})
        size = sum(file.size for file in files.values())
        return Part().holding(files, vocabulary=len(tokens), megabytes=-(-size // 10**6))

    def _check(self, files: dict[str, Path]) -> None:
        from ...trainers.encoders.model import read_network
        from ...trainers.hub.checkpoint import stored_tensors
        from ...trainers.language.neural import plain_network, read_predictor

        require_plain_tensors(self.name, stored_tensors(files, self.name))
        if self.model_config.causal:
            read_predictor(files, plain_network, self.name)
        else:
            read_network(files, self.name)

    def _weight_files(self) -> list[Location]:
        require_plain_config(self.name, self._fields("config.json"))
        require_no_adapter(self.name, self._find(ADAPTER_CONFIG) is not None)
        if not (found := next(filter(None, map(self._find, _WEIGHTS)), None)):
            raise TextmillError(f"{self.name} has neither model.safetensors nor pytorch_model.bin.")
        names = [found.name]
        if found.name.endswith(".json"):
            names = sorted(
                {Path(n).name for n in self._fields(found.name).get("weight_map", {}).values()}
            )
        heads = self._find("heads.safetensors")
        return [*map(self._require, ["config.json", *names]), *([heads] if heads else [])]

    def _fields(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._require(name).read_bytes()))
        except (ValueError, TypeError):
            raise TextmillError(f"{self.name}: {name} is not a JSON object.") from None

    def _bytes(self, name: str) -> bytes | None:
        return place.read_bytes() if (place := self._find(name)) else None

    def _require(self, name: str) -> Location:
        if found := self._find(name):
            return found
        require_no_adapter(self.name, self._find(ADAPTER_CONFIG) is not None)
        if is_hub_name(self.name):
            raise TextmillError(f"{self.name} is no folder, and the hub has no {name} for it.")
        raise TextmillError(f"{self.name} has no {name}. Is it a checkpoint of transformers?")

    @cached_property
    def _folder(self) -> Location:
        place = locate(self.name)
        if place.parent.name == "models" and (place.parent.parent / "versions").exists():
            return find_model(place)
        if not children(place):
            what = "is a file. Name its folder" if place.is_file() else "is empty or does not exist"
            raise TextmillError(f"The checkpoint {self.name} {what}.")
        return place

    def _find(self, name: str) -> Location | None:
        if is_hub_name(self.name):
            return download(self._repository, self._revision or None, name)
        return self._folder / name if (self._folder / name).is_file() else None


class Whole(Start):
    """What a task starts from: any checkpoint, any of our models, or a file of vectors."""

    @cached_property
    def digest(self) -> str:
        own = sorted((name, content_of(place)) for name, place in self._own.items())
        if own:
            return fingerprint(own)
        digest = super().digest
        return fingerprint(digest, self._embedder) if self._embedder else digest

    def bring(self, folder: Location) -> Part:
        if not self._own:
            part = super().bring(folder)
            if self._embedder:
                fill = partial(Path.write_bytes, data=self._embedder.dump())
                part.files[embedder.FILE] = File.write(folder / embedder.FILE, fill)
            return part
        if not locate(self.name).is_file():
            require_intact(self._folder, self.name)
        files = {name: _copy(place, folder / name) for name, place in self._own.items()}
        return Part().holding(files, megabytes=-(-sum(f.size for f in files.values()) // 10**6))

    @cached_property
    def _embedder(self) -> Embedder | None:
        if not self.is_embedder:
            return None
        return Embedder.read(
            self.name, self._bytes, self.model_config.width, self.model_config.length
        )

    @cached_property
    def _own(self) -> dict[str, Location]:
        if is_hub_name(self.name):
            return {}
        if (place := locate(self.name)).is_file():
            return {VECTORS_FILE: place}
        files = {file.name: file for file in children(self._folder) if file.is_file()}
        if "model.json" not in files and (self._folder / "models").exists():
            find_model(self._folder)
        return own_files(files) if "model.json" in files else {}


def start_for(init: Init) -> Start:
    return (Whole if isinstance(init, TaskInit) else Start)(init)


def _copy(source: Location, target: Location) -> File:
    with on_disk(source) as path:
        return File.write(target, partial(shutil.copyfile, path))
