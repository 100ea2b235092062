"""How far a version's vectors have moved from those of the version before it."""

from pathlib import Path

import numpy as np

from ...transforms.text.kernels.arrays import numbers
from ..knowledge.vectors.entity_table import ENTITIES_FILE, EntityTable
from ..loading import load
from ..vectors.model import unit_rows

MAX_COMPARED = 1000


def word_cosine(last: Path, new: Path) -> float:
    """The mean cosine over the most frequent words, which have the same rows in both versions."""
    before = load(last)
    after = load(new)
    word_count = len(before) - len(getattr(before, "entities", ()))
    rows = slice(min(word_count, MAX_COMPARED))
    return _mean_cosine(before.vectors[rows], after.vectors[rows])


def entity_cosine(last: Path, new: Path) -> float:
    """The mean cosine over the most frequent entities that both versions have."""
    before = EntityTable(last / ENTITIES_FILE)
    after = EntityTable(new / ENTITIES_FILE)
    by_frequency = before.entities[np.argsort(-numbers(before.table, "count"), kind="stable")]
    shared = by_frequency[after.has(by_frequency)][:MAX_COMPARED]
    return _mean_cosine(before.raw(shared), after.raw(shared))


def _mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Rows that are all zeros in `a` are left out."""
    cosines = (unit_rows(a) * unit_rows(b)).sum(axis=1)[a.any(axis=1)]
    return float(cosines.mean()) if len(cosines) else 1.0
