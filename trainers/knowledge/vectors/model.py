"""Published entity vectors. Among words, an entity is `ENTITY/` and its name."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import column, numbers, pc
from ....transforms.text.knowledge.base import KnowledgeBase, keys_of
from ...vectors.formats.writers import read_vectors, write_vectors
from ...vectors.model import WordVectors
from .entity_table import FILE, EntityTable, write_table

PREFIX = "ENTITY/"


def write_entities(
    out: Path,
    base: KnowledgeBase,
    entities: np.ndarray,
    counts: np.ndarray,
    vectors: np.ndarray,
    words: pa.Array | None = None,
) -> None:
    """`vectors` has a row for each of the `words`, and then for each of the sorted `entities`."""
    known = base.take(entities, "id", "name")
    ids, names = column(known, "id"), column(known, "name")
    names = pc.if_else(pc.equal(names, ""), ids, names)  # one that is retired has none
    columns = {"entity": entities.astype(np.int32), "id": ids, "name": names, "count": counts}
    write_table(out / FILE, columns, vectors[len(vectors) - len(entities) :])
    keys = _keys(ids, names)
    with ThreadPoolExecutor(2) as pool:
        keys = keys if words is None else pa.concat_arrays([words, keys])
        write_vectors(out / "vectors.txt", keys, vectors, pool)


def _keys(ids: pa.Array, names: pa.Array) -> pa.Array:
    """Entities that share a name have their ids after it."""

    def joined(*parts: Any) -> pa.Array:
        parts = tuple(pa.scalar(p, ids.type) if isinstance(p, str) else p for p in (*parts, ""))
        return pc.replace_substring_regex(pc.binary_join_element_wise(*parts), r"[\s\pZ\pC]+", "_")

    plain = joined(PREFIX, names)
    _, places, counts = np.unique(keys_of(plain), return_inverse=True, return_counts=True)
    return pc.if_else(counts[places] > 1, joined(plain, " (", ids, ")"), plain)


class EntityVectors(WordVectors):
    """An entity may be asked for by its id or its name. `entities` has both, beside the vector."""

    entities: pa.Table

    @classmethod
    def open(cls, folder: Path, about: dict[str, Any]) -> "EntityVectors":
        lowercase = about.get("words", {}).get("lowercase", False)
        self = cls(*read_vectors(folder / "vectors.txt"), lowercase, about.get("normalize", "none"))
        self.entities = EntityTable(folder / FILE).table
        return self

    def sample_words(self, count: int = 8) -> list[str]:
        """Entities with many mentions or triples."""
        common = self._commonest[: max(count, min(len(self.entities) // 10, 1000))]
        places = np.unique(np.linspace(0, len(common) - 1, count).astype(int))
        return [self.words[len(self) - len(self.entities) + row] for row in common[places]]

    @cached_property
    def _commonest(self) -> np.ndarray:
        return np.argsort(-numbers(self.entities, "count"), kind="stable")

    def _id(self, word: str) -> int | None:
        """A word comes before an id. Of entities with one name, the commonest."""
        if word in self._ids:
            return self._ids[word]
        row = self._row(column(self.entities, "id"), word.removeprefix(PREFIX))
        row = self._row(column(self.entities, "name"), word) if row is None else row
        if row is None and super()._id(word) is None:
            row = self._row(pc.utf8_lower(column(self.entities, "name")), word.lower())
        return super()._id(word) if row is None else len(self) - len(self.entities) + row

    def _row(self, names: pa.Array, name: str) -> int | None:
        rows = np.flatnonzero(pc.equal(names, name.encode(errors="replace").decode()))
        return int(rows[numbers(self.entities, "count")[rows].argmax()]) if len(rows) else None
