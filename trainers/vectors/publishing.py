"""How every word-vector method starts and ends."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import TextmillError
from ...schemas.memory import memory_here
from ...schemas.storage.paths import to_fill
from ..job import Job
from ..loading import load_kind
from ..metrics_log import History
from ..tensors import slices, write_tensors
from .formats.writers import read_vectors, write_vectors
from .model import unit_rows

# What a refresh needs to go on, beside the vectors.
STATE = "training.safetensors"
ALIGNED_WORDS = 10_000


def require_room(job: Job, words: int, size: int) -> None:
    if job.memory and size > memory_here(job.memory):
        raise TextmillError(
            f"{job.name}: {words:,} words of {job.settings.dim:,} numbers take "
            f"{size / 1e6:,.0f} MB to train, and cannot stay on the disk. Raise compute.memory or "
            "words.min_count, or lower dim."
        )


def initial_vectors(job: Job, words: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the words that `init` has, and their vectors. Letter case may differ."""
    settings = job.settings
    if job.last or not settings.init:
        return np.zeros(0, int), np.zeros((0, settings.dim), np.float32)
    given = load_kind(settings.init, "vectors")
    if given.vectors.shape[1] != settings.dim:
        raise TextmillError(
            f"{settings.init} has vectors of {given.vectors.shape[1]} numbers. Set "
            f"models.{job.name}.dim to that, or name another file."
        )
    exact = {word: row for row, word in enumerate(given.words)}
    folded, spell = given.folded_ids, given.orthography.spell
    rows = np.array([exact.get(w, folded.get(spell(w), -1)) for w in words.to_pylist()])
    if not len(known := np.flatnonzero(rows >= 0)):
        raise TextmillError(f"{settings.init} has none of the words of this text. Check init.")
    return known, given.vectors[rows[known]]


def keep_state(job: Job, arrays: dict[str, Any]) -> None:
    if job.process_group.is_rank_zero:
        with to_fill(job.out) as out:
            write_tensors(out / STATE, arrays, {})


def rotation(job: Job, vectors: np.ndarray) -> np.ndarray | None:
    """What turns them nearest to the last version's common words: orthogonal Procrustes."""
    if not (path := job.last_file("vectors.txt")):
        return None
    last = read_vectors(path)[1][:ALIGNED_WORDS]
    left, _, right = np.linalg.svd(unit_rows(vectors[: len(last)]).T @ unit_rows(last))
    return left @ right


def publish(
    job: Job,
    words: pa.Array,
    vectors: Any,
    history: History,
    metrics: dict[str, Any] | None = None,
    **extras: dict[str, np.ndarray],
) -> None:
    """Each of the `extras` becomes a safetensors file of its name."""
    if history:
        job.require_finite(
            sum(float(vectors[s].sum()) for s in slices(vectors.shape)), "at the end"
        )
    if not job.process_group.is_rank_zero:
        return
    with to_fill(job.out) as out, ThreadPoolExecutor(job.threads) as pool:
        write_vectors(out / "vectors.txt", words, vectors, pool)
        for name, arrays in extras.items():
            write_tensors(Path(out, f"{name}.safetensors"), arrays, {})
    loss = {"loss": history[-1]["train/loss"]} if history else {}
    job.finish(loss | (metrics or {}), history)
