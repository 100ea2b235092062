"""Says which results a model can give, and opens it once in each worker."""

import threading
from functools import lru_cache
from typing import Any

import pyarrow as pa

from ...schemas.config.outputs import ResultKind
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File
from ..declarations import TASK, Method
from ..loading import load, load_linker
from .results import RESULTS

_BY_KIND: dict[str, ResultKind] = {
    "encoder": "embeddings",
    "embedder": "embeddings",
    "language": "perplexities",
    "linker": "mentions",
    TASK: "predictions",
}
_NEED_MORE_THAN_TEXT = ("qa", "relation", "typing", "retrieval")

# A model's folder, or the files of a checkpoint from outside.
ModelSource = str | tuple[tuple[str, File], ...]

_in_use = threading.Lock()  # One call at a time has all of torch's threads, or the GPU.


def choose_results(method: Method, name: str, wanted: ResultKind | None) -> ResultKind:
    """`name` is that of the method. Raises if it cannot give what is wanted."""
    usual = "mentions" if name == "link" else _BY_KIND.get(method.kind)
    able: list[ResultKind] = [usual] if usual and name not in _NEED_MORE_THAN_TEXT else []
    if "mentions" in method.needs and "mentions" not in able:
        able.append("mentions")
    if not able:
        raise TextmillError(f"a {name} model cannot be applied to documents alone.")
    if wanted and wanted not in able:
        raise TextmillError(f"a {name} model gives {' or '.join(able)}, and no {wanted}.")
    return wanted or able[0]


def results_for(source: ModelSource, kind: ResultKind, device: str, texts: list[str]) -> pa.Table:
    with _in_use:
        return RESULTS[kind](_opened(source, kind, device), texts)


def close_models() -> None:
    _opened.cache_clear()


@lru_cache(1)
def _opened(source: ModelSource, kind: ResultKind, device: str) -> Any:
    if isinstance(source, str):
        return load_linker(source) if kind == "mentions" else load(source, device)
    from ..neural.devices import move_networks
    from ..retrieval.embedders import open_transformer

    embedder = open_transformer({name: file.local() for name, file in source}, "The checkpoint")
    move_networks(embedder, device)
    return embedder
