"""1 minus the filtered mean reciprocal rank of triples, among the entities that they name."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import safe_open

from ...schemas.arrow.tables import Split
from ...transforms.text.kernels.arrays import column, pc
from ...transforms.text.knowledge.base import KnowledgeBase
from ..knowledge.vectors.entity_table import ENTITIES_FILE, RELATIONS_FILE, EntityTable
from ..knowledge.vectors.link_prediction import rank_triples
from .score import GateScore, ScoringContext


def ranking_error(folder: Path, examples: list[str], context: ScoringContext) -> GateScore | None:
    """An example is a head, a relation, a tail and a split, and counts while it is in that split.

    One that has left the graph still counts if it was held out.
    """
    assert context.entities
    records = [json.loads(example) for example in examples]
    ids = sorted({entity for head, _, tail, _ in records for entity in (head, tail)})
    relations = sorted({relation for _, relation, _, _ in records})
    base = KnowledgeBase(context.entities)
    training = _renumbered(base, Split.TRAIN, ids, relations)
    queries = _still_in_their_split(records, training, ids, relations)
    if not len(queries):
        return None

    vectors, has_vector = _entity_vectors(folder, ids)
    translations, has_translation = _relation_vectors(folder, relations, vectors.shape[1])
    half_squared_norms = np.where(has_vector, np.square(vectors).sum(axis=1) / 2, np.inf)

    def score(entities: np.ndarray, relations: np.ndarray, forwards: bool) -> np.ndarray:
        """Ranks every entity as its negative squared distance from the translated one would."""
        sign = 1 if forwards else -1
        translated = vectors[entities] + translations[relations] * sign
        return translated @ vectors.T - half_squared_norms

    # A triple with an entity or relation that the model lacks has a reciprocal rank of 0.
    has_both_entities = has_vector[queries[:, ::2]].all(axis=1)
    answerable = queries[has_both_entities & has_translation[queries[:, 1]]]
    error = 1.0
    if len(answerable):
        validation = _renumbered(base, Split.VALIDATION, ids, relations)
        true_triples = np.concatenate([training, validation, queries])
        ranks = rank_triples(score, answerable, true_triples, len(ids))
        error -= ranks["mrr"] * len(answerable) / len(queries)
    standard_error = np.sqrt(max(error * (1 - error), 0.01) / (2 * len(queries)))
    random_mrr = np.mean(1 / np.arange(1, len(ids) + 1))
    return GateScore(error, chance=1 - float(random_mrr), noise=float(standard_error))


def _still_in_their_split(
    records: list[list[str]], training: np.ndarray, ids: list[str], relations: list[str]
) -> np.ndarray:
    """The records as [triple, (head, relation, tail)], without those that have changed sides."""
    entity_index = _indices(ids)
    relation_index = _indices(relations)
    trained_on = {tuple(triple) for triple in training.tolist()}
    triples = []
    for head, relation, tail, split in records:
        triple = entity_index[head], relation_index[relation], entity_index[tail]
        if (triple in trained_on) == (split == "train"):
            triples.append(triple)
    return np.array(triples)


def _indices(names: list[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}


def _renumbered(
    base: KnowledgeBase, split: Split, ids: list[str], relations: list[str]
) -> np.ndarray:
    """The split's triples among these entities and relations, as indices into these two lists."""
    entities = np.full(len(base) + 1, -1)  # The last is for the ids that the base lacks.
    entities[base.find(pa.array(ids))] = np.arange(len(ids))
    relation_index = _indices(relations)
    new_relations = np.array([relation_index.get(name, -1) for name in base.relations], np.int64)
    heads, old_relations, tails = base.triples(split).T
    triples = np.stack([entities[heads], new_relations[old_relations], entities[tails]], axis=1)
    return triples[(triples >= 0).all(axis=1)]


def _entity_vectors(folder: Path, ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each id, and whether it is really that entity's."""
    table = EntityTable(folder / ENTITIES_FILE)
    stored_ids = column(table.table, "id")
    rows = np.asarray(pc.index_in(pa.array(ids, stored_ids.type), stored_ids).fill_null(-1))
    return table.vectors[rows], rows >= 0


def _relation_vectors(folder: Path, names: list[str], width: int) -> tuple[np.ndarray, np.ndarray]:
    """A vector for each name, and whether it is really that relation's."""
    if not (folder / RELATIONS_FILE).exists():
        return np.zeros((len(names), width), np.float32), np.zeros(len(names), bool)
    with safe_open(folder / RELATIONS_FILE, "np") as file:
        row_of = {name: int(row) for row, name in file.metadata().items()}
        rows = np.array([row_of.get(name, -1) for name in names])
        return file.get_tensor("vectors")[rows], rows >= 0
