"""1 less the filtered mean reciprocal rank of triples, among the entities that they name."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import safe_open

from ...schemas.arrow.tables import Split
from ...transforms.text.kernels.arrays import column, pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..knowledge.vectors.entity_table import FILE, RELATIONS, EntityTable
from ..knowledge.vectors.link_prediction import rank_triples
from .score import GateScore, ScoringContext


def ranking_error(folder: Path, examples: list[str], context: ScoringContext) -> GateScore | None:
    """An example is a head, a relation, a tail and a split, and counts while it is in that split.

    One that has left the graph still counts if it was held out.
    """
    assert context.entities
    stored = [*map(json.loads, examples)]
    ids = sorted({end for head, _, tail, _ in stored for end in (head, tail)})
    relations = sorted({relation for _, relation, _, _ in stored})
    base = KnowledgeBase(context.entities)
    training = _renumbered(base, Split.TRAIN, ids, relations)
    trained_on = set(map(tuple, training.tolist()))
    entity, relation = ({name: n for n, name in enumerate(names)} for names in (ids, relations))
    triples = (((entity[h], relation[r], entity[t]), split) for h, r, t, split in stored)
    asked = np.array([t for t, split in triples if (t in trained_on) == (split == "train")])
    if not len(asked):
        return None

    vectors, has_vector = _entity_vectors(folder, ids)
    steps, has_step = _relation_vectors(folder, relations, vectors.shape[1])
    halves = np.where(has_vector, np.square(vectors).sum(axis=1) / 2, np.inf)

    def score(entities: np.ndarray, relations: np.ndarray, forwards: bool) -> np.ndarray:
        return (vectors[entities] + steps[relations] * (1 if forwards else -1)) @ vectors.T - halves

    answerable = asked[has_vector[asked[:, ::2]].all(axis=1) & has_step[asked[:, 1]]]
    error = 1.0
    if len(answerable):
        known = np.concatenate(
            [training, _renumbered(base, Split.VALIDATION, ids, relations), asked]
        )
        ranks = rank_triples(score, answerable, known, len(ids))
        error -= ranks["mrr"] * len(answerable) / len(asked)
    noise = np.sqrt(max(error * (1 - error), 0.01) / (2 * len(asked)))
    by_chance = np.mean(1 / np.arange(1, len(ids) + 1))
    return GateScore(error, chance=1 - float(by_chance), noise=float(noise))


def _renumbered(
    base: KnowledgeBase, split: Split, ids: list[str], relations: list[str]
) -> np.ndarray:
    """The split's triples among these entities and relations, numbered as they are."""
    entities = np.full(len(base) + 1, -1)  # the last is for the ids that the base lacks
    entities[base.find(pa.array(ids))] = np.arange(len(ids))
    numbers = {name: number for number, name in enumerate(relations)}
    kinds = np.array([numbers.get(name, -1) for name in base.relations], np.int64)
    heads, names, tails = base.triples(split).T
    triples = np.stack([entities[heads], kinds[names], entities[tails]], axis=1)
    return triples[(triples >= 0).all(axis=1)]


def _entity_vectors(folder: Path, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
    table = EntityTable(folder / FILE)
    known = column(table.table, "id")
    rows = np.asarray(pc.index_in(pa.array(ids, known.type), known).fill_null(-1))
    return table.vectors[rows], rows >= 0


def _relation_vectors(folder: Path, names: list[str], width: int) -> tuple[np.ndarray, np.ndarray]:
    if not (folder / RELATIONS).exists():
        return np.zeros((len(names), width), np.float32), np.zeros(len(names), bool)
    with safe_open(folder / RELATIONS, "np") as file:
        numbers = {name: int(number) for number, name in file.metadata().items()}
        rows = np.array([numbers.get(name, -1) for name in names])
        return file.get_tensor("vectors")[rows], rows >= 0
