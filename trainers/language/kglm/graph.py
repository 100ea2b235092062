"""The facts and the names that a `kglm` draws on. Facts can be changed without any training."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import xxhash
from safetensors import safe_open

from ....transforms.text.knowledge.base import KnowledgeBase
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...tensors import write_tensors

FILE = "facts.graph"  # safetensors, under a name that no reader of weights takes for its own
CODE_WIDTH = 256
MOST_ALIASES, MOST_COPIED = 16, 32


class Edges(NamedTuple):
    """All that leave one entity."""

    relations: np.ndarray
    tails: np.ndarray
    shares: np.ndarray  # each one's among those of its relation
    kinds: np.ndarray  # the distinct relations


class Graph:
    """Relation 0 leads from an entity to itself, 2r + 1 along relation r, and 2r + 2 against it."""

    def __init__(
        self, triples: np.ndarray, relations: list[str], has: Callable[[np.ndarray], np.ndarray]
    ):
        """Only the entities that it `has` a vector for take part."""
        self.relations, self.has = relations, has
        self._take(triples[has(triples[:, ::2]).all(axis=1)].astype(np.int64))

    @classmethod
    def read(cls, path: Path, has: Callable[[np.ndarray], np.ndarray]) -> "Graph":
        with safe_open(path, "np") as file:
            return cls(file.get_tensor("triples"), orjson.loads(file.metadata()["relations"]), has)

    def write(self, path: Path) -> None:
        names = {"relations": orjson.dumps(self.relations).decode()}
        write_tensors(path, {"triples": self.triples.astype(np.int32)}, names)

    def set(self, head: int, relation: int, tail: int) -> None:
        """It replaces all that the head had under this relation."""
        others = (self.triples[:, :2] != (head, relation)).any(axis=1)
        self._take(np.vstack([self.triples[others], [head, relation, tail]]))

    def codes(self) -> np.ndarray:
        """A fixed random vector for each relation. It follows from the name, and so outlasts any
        change of the knowledge base.
        """
        names = ["", *(f"{way}{name}" for name in self.relations for way in "><")]
        draws = (np.random.RandomState(xxhash.xxh32_intdigest(name.encode())) for name in names)
        return np.stack([each.randn(CODE_WIDTH) for each in draws]).astype(np.float32)

    def _take(self, triples: np.ndarray) -> None:
        self.triples, (heads, relations, tails) = triples, triples.T
        both = np.hstack([[heads, 2 * relations + 1, tails], [tails, 2 * relations + 2, heads]])
        self._edges = both[:, np.argsort(both[0], kind="stable")].copy("C")
        self.edges = lru_cache(1 << 16)(self._edges_of)

    def _edges_of(self, entity: int) -> Edges:
        start, end = np.searchsorted(self._edges[0], [entity, entity + 1])
        relations, tails = np.hstack([[[0], [entity]], self._edges[1:, start:end]])
        kinds, places, sizes = np.unique(relations, return_inverse=True, return_counts=True)
        return Edges(relations, tails, (1 / sizes[places]).astype(np.float32), kinds)


class Copies(NamedTuple):
    """The tokens of an entity's names, after the start of a mention of it."""

    tokens: list[int]
    # 0 if it is somewhere in a name. If it comes next: 1 at a text's start, 2 in an alias, and 3 in
    # the entity's own name.
    kinds: list[int]
    status: int  # 1 if a name ends here, and 2 more if one goes on


class Names:
    def __init__(self, base: KnowledgeBase, tokens: TextTokenizer):
        self._base, self._tokens = base, tokens
        self.after, self._of = lru_cache(1 << 18)(self._after), lru_cache(1 << 18)(self._spellings)

    def _spellings(self, entity: int) -> dict[tuple[int, ...], int]:
        [row] = self._base.take(np.array([entity]), "name", "aliases").to_pylist()
        names, ids = [row["name"], *row["aliases"][:MOST_ALIASES]], self._tokens.ids
        found = {tuple(ids(name)): 1 for name in names} | {tuple(ids(f" {n}")): 2 for n in names}
        return found | {tuple(ids(f" {names[0]}")): 3}

    def _after(self, entity: int, begun: tuple[int, ...]) -> Copies:
        spellings, size = self._of(entity), len(begun)
        kinds = {token: 0 for name in spellings for token in name}
        for name, kind in spellings.items():
            if len(name) > size and name[:size] == begun:
                kinds[name[size]] = max(kind, kinds[name[size]])
        best = sorted(kinds, key=lambda token: -kinds[token])[:MOST_COPIED]
        status = (begun in spellings) + 2 * any(kinds.values())
        return Copies(best, [kinds[token] for token in best], status)
