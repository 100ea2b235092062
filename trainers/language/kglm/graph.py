"""The facts that a `kglm` draws on. They can be changed without any training."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import xxhash
from safetensors import safe_open

from ...tensors import write_tensors

FILE = "facts.graph"  # safetensors, under a name that no reader of weights takes for its own
RELATION_WIDTH = 256

# Flags the entities that have a vector.
HasVector = Callable[[np.ndarray], np.ndarray]


class OutEdges(NamedTuple):
    """All edges that leave one entity."""

    relations: np.ndarray
    tails: np.ndarray
    shares: np.ndarray  # 1 divided by the number of these edges that have the same relation
    distinct_relations: np.ndarray


class FactGraph:
    """The triples whose two ends have vectors, as edges in both directions.

    An edge's relation is 0 from an entity to itself, 2r + 1 along relation r, and 2r + 2 against.
    """

    def __init__(self, triples: np.ndarray, relations: list[str], has_vector: HasVector):
        self.relations = relations
        self.has_vector = has_vector
        self._index(triples[has_vector(triples[:, ::2]).all(axis=1)].astype(np.int64))

    @classmethod
    def read(cls, path: Path, has_vector: HasVector) -> "FactGraph":
        with safe_open(path, "np") as file:
            relations = orjson.loads(file.metadata()["relations"])
            return cls(file.get_tensor("triples"), relations, has_vector)

    def write(self, path: Path) -> None:
        metadata = {"relations": orjson.dumps(self.relations).decode()}
        write_tensors(path, {"triples": self.triples.astype(np.int32)}, metadata)

    def set_fact(self, head: int, relation: int, tail: int) -> None:
        """Replaces all tails that the head had under this relation."""
        is_unaffected = (self.triples[:, :2] != (head, relation)).any(axis=1)
        self._index(np.vstack([self.triples[is_unaffected], [head, relation, tail]]))

    def relation_vectors(self) -> np.ndarray:
        """Returns a fixed random vector for each relation of an edge.

        It is seeded by the relation's name, and so outlasts any change of the knowledge base.
        """
        names = ["", *(f"{direction}{name}" for name in self.relations for direction in "><")]
        seeds = (xxhash.xxh32_intdigest(name.encode()) for name in names)
        vectors = [np.random.RandomState(seed).randn(RELATION_WIDTH) for seed in seeds]
        return np.stack(vectors).astype(np.float32)

    def _index(self, triples: np.ndarray) -> None:
        self.triples = triples
        heads, relations, tails = triples.T
        edges = np.hstack([[heads, 2 * relations + 1, tails], [tails, 2 * relations + 2, heads]])
        self._edges = edges[:, np.argsort(edges[0], kind="stable")].copy("C")  # [3, edge]
        self.out_edges = lru_cache(1 << 16)(self._out_edges)

    def _out_edges(self, entity: int) -> OutEdges:
        start, end = np.searchsorted(self._edges[0], [entity, entity + 1])
        self_loop = [[0], [entity]]
        relations, tails = np.hstack([self_loop, self._edges[1:, start:end]])
        distinct, inverse, counts = np.unique(relations, return_inverse=True, return_counts=True)
        return OutEdges(relations, tails, (1 / counts[inverse]).astype(np.float32), distinct)
