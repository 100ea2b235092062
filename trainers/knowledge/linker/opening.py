"""Opens a linker with whatever networks it has, from a stage's part or from a published model.

torch is imported only if there is a network.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ....schemas.config.compute import TrainCompute
from ....schemas.lazy import resolve
from ....schemas.storage.atomic import read_json
from ....schemas.workspace.artifacts import File, Part
from ....transforms.text.linking.config import RERANKER_PREFIX, TRAINED_PREFIX, network_of
from ....transforms.text.linking.linker import LinkedMention, Linker
from ....transforms.text.linking.spans import Span
from ...tasks.files import TASK_WEIGHTS
from ..bundling import bundled_part

if TYPE_CHECKING:
    import torch

TRAINED_METHODS = ("linker", "link")


def open_linker(part: Part, device: str = "cpu") -> Linker:
    """The linker of the `mentions` stage. `device` is as in `compute.train`."""
    if trained := _files_under(part, TRAINED_PREFIX):
        return _trained_linker(part, trained, device)
    if reranker := _files_under(part, RERANKER_PREFIX):
        return _reranking_linker(part, reranker, device)
    return Linker(part)


def open_shared_linker(part: Part, device: str) -> Linker:
    """As `open_linker`, but once for all partitions that a worker links."""
    return _cached_linker(tuple(part.files.items()), device)


@lru_cache(1)
def _cached_linker(files: tuple[tuple[str, File], ...], device: str) -> Linker:
    return open_linker(Part(files=dict(files)), device)


def bundled_linker(folder: Path, description: dict[str, Any]) -> Linker:
    """A model that is itself a linker or a reranker takes part in its own linker."""
    files = {path.name: path for path in folder.iterdir()}
    part = bundled_part(files)
    if description["method"] in TRAINED_METHODS:
        return _trained_linker(part, files, "cpu")
    if description["method"] == "blink":
        return _reranking_linker(part, files, "cpu")
    return open_linker(part)


class LinkerModel:
    """A published model of the method `linker`."""

    linker: Linker  # set by `load`

    @classmethod
    def open(cls, folder: Path, description: dict[str, Any]) -> "LinkerModel":
        return cls()

    def link(self, text: str, spans: Sequence[Span] | None = None) -> list[LinkedMention]:
        return self.linker.link(text, spans)


def _files_under(part: Part, prefix: str) -> dict[str, Path]:
    return {name: file.local() for name, file in network_of(part, prefix).files.items()}


def torch_device(name: str) -> "torch.device":
    from ...neural.devices import choose_device

    return choose_device(TrainCompute.model_validate({"device": name}), workers=1)


def _reranking_linker(part: Part, files: Mapping[str, Path], device: str) -> Linker:
    from ..vectors.blink import read_reranker

    return Linker(part, read_reranker(files, torch_device(device)))


def _trained_linker(part: Part, files: Mapping[str, Path], device: str) -> Linker:
    from .trained import TrainedLinker

    if TASK_WEIGHTS not in files:
        return TrainedLinker(part, files, torch_device(device))
    # A detector is a task's head, whose backbone may in turn have a linker.
    open_head = resolve("...tasks.model:open_head", __package__)
    description = read_json(files["model.json"]) | {"method": "link"}
    head = open_head(files, description, "The linker", linker_part=part)
    return head.to(torch_device(device)).linker
