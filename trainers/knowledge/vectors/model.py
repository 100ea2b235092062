"""Published entity vectors. Among words, an entity is `ENTITY/` and its name."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import column, numbers, pc
from ....transforms.text.knowledge.base import KnowledgeBase, hash_keys
from ...vectors.formats.writers import read_vectors, write_vectors
from ...vectors.model import WordVectors
from .entity_table import ENTITIES_FILE, EntityTable, write_entity_table

ENTITY_PREFIX = "ENTITY/"


def write_entities(
    out: Path,
    base: KnowledgeBase,
    entities: np.ndarray,
    counts: np.ndarray,
    vectors: np.ndarray,
    words: pa.Array | None = None,
) -> None:
    """`vectors` has a row for each of the `words`, and then for each of the sorted `entities`."""
    records = base.take(entities, "id", "name")
    ids = column(records, "id")
    names = column(records, "name")
    names = pc.if_else(pc.equal(names, ""), ids, names)  # a retired entity has no name
    columns = {"entity": entities.astype(np.int32), "id": ids, "name": names, "count": counts}
    write_entity_table(out / ENTITIES_FILE, columns, vectors[len(vectors) - len(entities) :])
    keys = _entity_keys(ids, names)
    if words is not None:
        keys = pa.concat_arrays([words, keys])
    with ThreadPoolExecutor(2) as pool:
        write_vectors(out / "vectors.txt", keys, vectors, pool)


def _entity_keys(ids: pa.Array, names: pa.Array) -> pa.Array:
    """A key has no spaces. Entities that share a name have their ids after it."""

    def join(*parts: pa.Array | str) -> pa.Array:
        typed = [pa.scalar(part, ids.type) if isinstance(part, str) else part for part in parts]
        joined = pc.binary_join_element_wise(*typed, pa.scalar("", ids.type))
        return pc.replace_substring_regex(joined, r"[\s\pZ\pC]+", "_")

    keys = join(ENTITY_PREFIX, names)
    _, inverse, counts = np.unique(hash_keys(keys), return_inverse=True, return_counts=True)
    is_shared = counts[inverse] > 1
    return pc.if_else(is_shared, join(keys, " (", ids, ")"), keys)


class EntityVectors(WordVectors):
    """An entity may be looked up by its id or its name. `entities` has both, beside the vector."""

    entities: pa.Table

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "EntityVectors":
        lowercase = about.get("words", {}).get("lowercase", False)
        normalize = about.get("normalize", "none")
        model = cls(*read_vectors(folder / "vectors.txt"), lowercase, normalize)
        model.entities = EntityTable(folder / ENTITIES_FILE).table
        return model

    def sample_words(self, count: int = 8) -> list[str]:
        """Returns entities that have many mentions or triples."""
        pool_size = max(count, min(len(self.entities) // 10, 1000))
        common = self._rows_by_count[:pool_size]
        ranks = np.unique(np.linspace(0, len(common) - 1, count).astype(int))
        return [self.words[self._first_entity_row + row] for row in common[ranks]]

    @property
    def _first_entity_row(self) -> int:
        return len(self) - len(self.entities)

    @cached_property
    def _rows_by_count(self) -> np.ndarray:
        return np.argsort(-numbers(self.entities, "count"), kind="stable")

    def _id(self, word: str) -> int | None:
        """Tries an exact word, an entity's id, its name, a normalised word, and then any case."""
        if word in self._ids:
            return self._ids[word]
        names = column(self.entities, "name")
        row = self._find_entity(column(self.entities, "id"), word.removeprefix(ENTITY_PREFIX))
        if row is None:
            row = self._find_entity(names, word)
        if row is None:
            row = super()._id(word)
        if row is None:
            row = self._find_entity(pc.utf8_lower(names), word.lower())
        return row

    def _find_entity(self, keys: pa.Array, key: str) -> int | None:
        """Returns the row among all vectors of the commonest entity that has this key."""
        matches = np.flatnonzero(pc.equal(keys, key.encode(errors="replace").decode()))
        if not len(matches):
            return None
        commonest = matches[numbers(self.entities, "count")[matches].argmax()]
        return self._first_entity_row + int(commonest)
