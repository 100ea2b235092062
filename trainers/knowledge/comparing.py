"""Compares two versions of entity vectors, on the entities that both have."""

from pathlib import Path

import numpy as np
from safetensors import safe_open

from ...schemas.tables import Split
from ...transforms.text.arrays import numbers
from ...transforms.text.knowledge.base import KnowledgeBase
from ..vectors.comparing import FREQUENT, mean_cosine
from .entity_table import FILE, RELATIONS, EntityTable
from .ranking import rank_triples

MOST_TRIPLES, MOST_SCORES = 5_000, 10**9


def frequent_cosine(last: Path, new: Path) -> float:
    before, after = EntityTable(last / FILE), EntityTable(new / FILE)
    common = before.entities[np.argsort(-numbers(before.table, "count"), kind="stable")]
    common = common[after.has(common)][:FREQUENT]
    return mean_cosine(before.raw(common), after.raw(common))


def ranking_errors(last: Path, new: Path, base: KnowledgeBase) -> dict[str, dict[str, float]]:
    """1 less the filtered MRR: of the validation triples, or else of some that are trained on."""
    if not all((folder / RELATIONS).exists() for folder in (last, new)):
        return {}
    size = len(EntityTable(last / FILE).entities)
    steps = [_steps(folder, base.relations) for folder in (last, new)]
    splits = [base.triples(split) for split in (Split.TRAIN, Split.VALIDATION)]
    train, held_out = (
        own[(own[:, ::2] < size).all(axis=1) & steps[0][own[:, 1]].any(axis=1)] for own in splits
    )
    asked = np.random.default_rng(0).permutation(held_out if len(held_out) else train)
    if not len(asked := asked[: min(MOST_TRIPLES, max(100, MOST_SCORES // size))]):
        return {}

    def error(folder: Path, steps: np.ndarray) -> float:
        table = EntityTable(folder / FILE).vectors[:size]
        halves = np.square(table).sum(axis=1) / 2

        def score(entities: np.ndarray, relations: np.ndarray, forwards: bool) -> np.ndarray:
            return (table[entities] + steps[relations] * (1 if forwards else -1)) @ table.T - halves

        return 1 - rank_triples(score, asked, np.concatenate([train, held_out]), size)["mrr"]

    found = {"before": error(last, steps[0]), "after": error(new, steps[1])}
    noise = float(np.sqrt(max(found["before"] * (1 - found["before"]), 0.01) / (2 * len(asked))))
    return {"pinned" if len(held_out) else "earlier": found | {"noise": noise}}


def _steps(folder: Path, relations: list[str]) -> np.ndarray:
    """Zeros for a relation that this version lacks."""
    with safe_open(folder / RELATIONS, "np") as file:
        rows = {name: int(number) for number, name in file.metadata().items()}
        vectors = file.get_tensor("vectors")
    return np.vstack([vectors, 0 * vectors[:1]])[[rows.get(name, -1) for name in relations]]
