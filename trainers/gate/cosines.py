"""How far a version's vectors have moved from those that it went on from."""

from pathlib import Path

import numpy as np

from ...transforms.text.kernels.arrays import numbers
from ..knowledge.vectors.entity_table import FILE, EntityTable
from ..loading import load
from ..vectors.model import unit_rows

FREQUENT = 1000


def word_cosine(last: Path, new: Path) -> float:
    """Over the commonest words, which have the same rows in both."""
    before, after = load(last), load(new)
    rows = slice(min(len(before) - len(getattr(before, "entities", ())), FREQUENT))
    return _mean_cosine(before.vectors[rows], after.vectors[rows])


def entity_cosine(last: Path, new: Path) -> float:
    before, after = EntityTable(last / FILE), EntityTable(new / FILE)
    common = before.entities[np.argsort(-numbers(before.table, "count"), kind="stable")]
    common = common[after.has(common)][:FREQUENT]
    return _mean_cosine(before.raw(common), after.raw(common))


def _mean_cosine(a: np.ndarray, b: np.ndarray) -> float:
    """Of the rows that are not zeros."""
    cosines = (unit_rows(a) * unit_rows(b)).sum(axis=1)[a.any(axis=1)]
    return float(cosines.mean()) if len(cosines) else 1.0
