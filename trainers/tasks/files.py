"""The files of a fine-tuned model, and which of a model's files a task starts from."""

from collections.abc import Mapping
from typing import TypeVar

BASE = "base.json"  # the `model.json` of what it started from
WEIGHTS, LEXICON = "task.weights", "task.json"
STATISTICS, ATTENTION = "statistics.npz", "attention.json"
VECTORS_FILE = "vectors.given"  # in any tool's format

DESCRIPTIONS = {
    *("README.md", "recipe.yaml", "manifest.json", "lineage.json", "trained-on.arrow"),
    *("metrics.json", "history.json", "neighbors.json", "map.json", STATISTICS, ATTENTION),
}
_UNREAD = DESCRIPTIONS | {"store.faiss", "store.json", WEIGHTS, LEXICON}

File = TypeVar("File")


def own_files(files: Mapping[str, File]) -> dict[str, File]:
    """Without those that only describe it, or that are of an earlier task."""
    return {name: file for name, file in files.items() if name not in _UNREAD}
