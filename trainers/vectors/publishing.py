"""How every word-vector method starts and ends."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import TextmillError
from ...schemas.memory import memory_budget
from ...schemas.methods.vectors import IterativeVectorSettings, VectorSettings
from ...schemas.storage.paths import writable_folder
from ..job import Job
from ..loading import load_kind
from ..metrics_log import History
from ..tensors import Reordered, slices, write_tensors
from .formats.writers import read_vectors, write_vectors
from .model import unit_rows

STATE_FILE = "training.safetensors"  # what a refresh needs to continue training, beside the vectors
ALIGNED_WORDS = 10_000


def require_memory(job: Job[VectorSettings], vocabulary_size: int, needed_bytes: int) -> None:
    if job.memory and needed_bytes > memory_budget(job.memory):
        raise TextmillError(
            f"{job.name}: {vocabulary_size:,} words of {job.settings.dim:,} numbers take "
            f"{needed_bytes / 1e6:,.0f} MB to train, and cannot stay on the disk. Raise "
            "compute.memory or words.min_count, or lower dim."
        )


def initial_vectors(
    job: Job[IterativeVectorSettings], words: pa.Array
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids of the words that `init` has, in any letter case, and their vectors."""
    settings = job.settings
    if job.last or not settings.init:
        return np.zeros(0, int), np.zeros((0, settings.dim), np.float32)
    pretrained = load_kind(settings.init, "vectors")
    if pretrained.vectors.shape[1] != settings.dim:
        raise TextmillError(
            f"{settings.init} has vectors of {pretrained.vectors.shape[1]} numbers. Set "
            f"models.{job.name}.dim to that, or name another file."
        )
    exact_rows = {word: row for row, word in enumerate(pretrained.words)}

    def row_of(word: str) -> int:
        if word in exact_rows:
            return exact_rows[word]
        return pretrained.folded_ids.get(pretrained.orthography.spell(word), -1)

    rows = np.array([row_of(word) for word in words.to_pylist()])
    ids = np.flatnonzero(rows >= 0)
    if not len(ids):
        raise TextmillError(f"{settings.init} has none of the words of this text. Check init.")
    return ids, pretrained.vectors[rows[ids]]


def save_state(job: Job, arrays: Mapping[str, np.ndarray | Reordered]) -> None:
    if job.process_group.is_rank_zero:
        with writable_folder(job.out) as out:
            write_tensors(out / STATE_FILE, arrays, {})


def procrustes_rotation(job: Job, vectors: np.ndarray) -> np.ndarray | None:
    """Finds the orthogonal matrix that best aligns the common words with the last version's."""
    path = job.last_file("vectors.txt")
    if not path:
        return None
    previous = read_vectors(path)[1][:ALIGNED_WORDS]
    left, _, right = np.linalg.svd(unit_rows(vectors[: len(previous)]).T @ unit_rows(previous))
    return left @ right


def publish(
    job: Job,
    words: pa.Array,
    vectors: np.ndarray | Reordered,
    history: History,
    metrics: dict[str, Any] | None = None,
    **extras: dict[str, np.ndarray],
) -> None:
    """Each of the `extras` becomes a safetensors file of its name."""
    if history:
        total = sum(float(vectors[rows].sum()) for rows in slices(vectors.shape))
        job.require_finite(total, "at the end")
    if not job.process_group.is_rank_zero:
        return
    with writable_folder(job.out) as out, ThreadPoolExecutor(job.threads) as pool:
        write_vectors(out / "vectors.txt", words, vectors, pool)
        for name, arrays in extras.items():
            write_tensors(out / f"{name}.safetensors", arrays, {})
    final_loss = {"loss": history[-1]["train/loss"]} if history else {}
    job.finish(final_loss | (metrics or {}), history)
