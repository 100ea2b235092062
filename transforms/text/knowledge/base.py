"""A knowledge base as the `entities` stage leaves it: blocks of entities, an index and triples."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.arrow.knowledge_tables import NO_ENTITY
from ....schemas.arrow.tables import Split
from ....schemas.workspace.artifacts import File, Part
from ..kernels.arrays import Ragged, column, look_up, numbers, offsets_of, pc
from ..kernels.distinct import long_hashes

IRI = "^[a-z]+://"  # how one starts


def numbered(name: str, parts: Sequence[Part]) -> dict[str, File]:
    having = (part for part in parts if name in part.files)
    return {f"{name}-{number}": part.files[name] for number, part in enumerate(having)}


def blocks_of(part: Part, name: str) -> list[str]:
    return list(takewhile(part.files.__contains__, (f"{name}-{number}" for number in count())))


def keys_of(strings: pa.Array) -> np.ndarray:
    return long_hashes(Ragged.of(strings.cast(pa.large_string())))


def iri_ends(strings: pa.Array) -> pa.Array:
    """What follows the last slash or hash of those that are IRIs."""
    return pc.replace_substring_regex(strings, f"{IRI}.*[/#]", "")


def take_rows(blocks: Sequence[pa.Table], rows: np.ndarray) -> pa.Table:
    """Arrow would first copy all the blocks into one."""
    firsts = offsets_of(np.array([len(block) for block in blocks]))
    homes = np.searchsorted(firsts, rows, "right") - 1
    found = [blocks[home].take(rows[homes == home] - firsts[home]) for home in np.unique(homes)]
    order = np.argsort(np.argsort(homes, kind="stable"))
    return pa.concat_tables(found or [blocks[0].slice(0, 0)]).take(order).combine_chunks()


def find_entities(index: pa.Table, names: pa.Array) -> np.ndarray:
    """By id, page or name, or by the end of an IRI."""
    keys, entities = numbers(index, "key"), numbers(index, "entity")
    if not len(keys):
        return np.full(len(names), NO_ENTITY, np.int32)
    rows, found = look_up(keys, keys_of(names))
    rows[~found], found[~found] = look_up(keys, keys_of(iri_ends(names.filter(~found))))
    return np.where(found, entities[rows * found], NO_ENTITY).astype(np.int32)


def _are_other_iris(ids: pa.Array, iris: pa.Array) -> np.ndarray:
    """The scheme does not count, since sites move from http to https."""
    ours, theirs = (pc.replace_substring_regex(each, IRI, "") for each in (ids, iris))
    return np.asarray(pc.and_(pc.not_equal(ours, ids), pc.not_equal(ours, theirs)), bool)


class KnowledgeBase:
    def __init__(self, part: Part):
        self.part = part

    @cached_property
    def blocks(self) -> list[pa.Table]:
        return [*map(self.part.table, blocks_of(self.part, "entities"))]

    @cached_property
    def _index(self) -> pa.Table:
        return self.part.table("index")

    def opened(self) -> "KnowledgeBase":
        """With its entities mapped into memory, so that their files may go."""
        _ = self.blocks, self._index
        return self

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def take(self, entities: np.ndarray, *names: str) -> pa.Table:
        blocks = [block.select(names or block.column_names) for block in self.blocks]
        return take_rows(blocks, np.asarray(entities, np.int64))

    def find(self, names: pa.Array) -> np.ndarray:
        """An IRI never finds an entity with another IRI, though the two may end alike."""
        entities = find_entities(self._index, names)
        is_iri = np.asarray(pc.match_substring_regex(names.cast(pa.large_string()), IRI), bool)
        if len(rows := np.flatnonzero(is_iri & (entities >= 0))):
            ids = column(self.take(entities[rows], "id"), "id")
            entities[rows[_are_other_iris(ids, names.take(rows))]] = NO_ENTITY
        return entities

    @cached_property
    def relations(self) -> list[str]:
        return column(self.part.table("relations"), "relation").to_pylist()

    def triple_blocks(self, split: Split = Split.TRAIN) -> Iterator[np.ndarray]:
        """Each as [triple, 3]: heads, relations and tails."""
        for table in map(self.part.table, blocks_of(self.part, "triples")):
            fields = [numbers(table, name) for name in tables.TRIPLES.names]
            yield np.stack(fields[:3], axis=1)[fields[3] == split]

    def triples(self, split: Split = Split.TRAIN) -> np.ndarray:
        return np.concatenate([np.zeros((0, 3), np.int32), *self.triple_blocks(split)])

    def texts(self, entities: np.ndarray) -> pa.Array:
        """What the knowledge base says of each in words: its name, types and description."""
        table = self.take(entities, "name", "type", "description")
        space = pa.scalar(" ", pa.large_string())
        return pc.binary_join_element_wise(*(column(table, n) for n in table.column_names), space)
