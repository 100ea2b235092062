"""Lookups in the output of the `entities` stage: blocks of entities, an index and triples."""

import re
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
from .id_index import IdIndex

IRI_SCHEME = "^[a-z]+://"
PARENT = "parent"  # the relation from a term to a broader one
ALTERNATIVE_IDS = "alternative_ids"  # A knowledge base has this file only if it has such ids.

# These match whole names, and the ends of IRIs and of prefixed names such as `rdfs:subClassOf`.
_TO_PARENT = re.compile(
    r"(?i)(^|[/#:])(is[ _-]?a|sub[ _-]?class[ _-]?of|broader|(has[ _-]?)?parent|P279)$"
)
_TO_CHILD = re.compile(r"(?i)(^|[/#:])narrower$")


def number_blocks(name: str, parts: Sequence[Part]) -> dict[str, File]:
    """Collects the parts' files of this name as the blocks `name-0`, `name-1` and so on."""
    files = [part.files[name] for part in parts if name in part.files]
    return {f"{name}-{number}": file for number, file in enumerate(files)}


def blocks_of(part: Part, name: str) -> list[str]:
    """The names of the part's files `name-0`, `name-1` and so on."""
    block_names = (f"{name}-{number}" for number in count())
    return list(takewhile(lambda block_name: block_name in part.files, block_names))


def hash_keys(strings: pa.Array) -> np.ndarray:
    """The 64-bit hash of each string."""
    return long_hashes(Ragged.of(strings.cast(pa.large_string())))


def local_names(strings: pa.Array) -> pa.Array:
    """Reduces each IRI to what follows its last slash or hash, and leaves other strings alone."""
    return pc.replace_substring_regex(strings, f"{IRI_SCHEME}.*[/#]", "")


def block_starts(blocks: Sequence[pa.Table]) -> np.ndarray:
    """The number of each block's first row, followed by the total number of rows."""
    return offsets_of(np.array([len(block) for block in blocks]))


def take_rows(blocks: Sequence[pa.Table], rows: np.ndarray) -> pa.Table:
    """Takes from each block separately, because Arrow would first copy them all into one."""
    starts = block_starts(blocks)
    block_of_row = np.searchsorted(starts, rows, "right") - 1
    pieces = [
        blocks[block].take(rows[block_of_row == block] - starts[block])
        for block in np.unique(block_of_row)
    ]
    requested_order = np.argsort(np.argsort(block_of_row, kind="stable"))
    table = pa.concat_tables(pieces or [blocks[0].slice(0, 0)])
    return table.take(requested_order).combine_chunks()


def is_replaced(block: pa.Table, alternative_ids: pa.Table) -> np.ndarray:
    """Whether each entity is retired, and so has no name, and has left its id to another."""
    is_retired = pc.equal(column(block, "name"), "")
    is_alternative = pc.is_in(column(block, "id"), column(alternative_ids, "id"))
    return np.asarray(pc.and_(is_retired, is_alternative), bool)


def _look_up_entities(index: pa.Table, names: pa.Array) -> np.ndarray:
    """Tries each name as it is, and then the local name of an IRI."""
    keys = numbers(index, "key")
    if not len(keys):
        return np.full(len(names), NO_ENTITY, np.int32)
    rows, is_found = look_up(keys, hash_keys(names))
    is_missing = ~is_found
    fallback_keys = hash_keys(local_names(names.filter(is_missing)))
    rows[is_missing], is_found[is_missing] = look_up(keys, fallback_keys)
    entities = np.full(len(names), NO_ENTITY, np.int32)
    entities[is_found] = numbers(index, "entity")[rows[is_found]]
    return entities


def _are_different_iris(ids: pa.Array, iris: pa.Array) -> np.ndarray:
    """Whether each id is an IRI, but another one. Schemes are ignored, as sites move to https."""
    bare_ids = pc.replace_substring_regex(ids, IRI_SCHEME, "")
    bare_iris = pc.replace_substring_regex(iris, IRI_SCHEME, "")
    id_is_iri = pc.not_equal(bare_ids, ids)
    return np.asarray(pc.and_(id_is_iri, pc.not_equal(bare_ids, bare_iris)), bool)


class KnowledgeBase:
    """An entity is known by its number, which is its row among all the blocks."""

    def __init__(self, part: Part):
        self.part = part

    @cached_property
    def blocks(self) -> list[pa.Table]:
        return [self.part.table(name) for name in blocks_of(self.part, "entities")]

    @cached_property
    def _index(self) -> pa.Table:
        return self.part.table("index")

    @cached_property
    def alternative_ids(self) -> pa.Table:
        if ALTERNATIVE_IDS not in self.part.files:
            return tables.ALTERNATIVE_IDS.empty_table()
        return self.part.table(ALTERNATIVE_IDS)

    def opened(self) -> "KnowledgeBase":
        """Maps the entities and the index into memory now, so that their files may be deleted."""
        _ = self.blocks, self._index, self.alternative_ids
        return self

    def __len__(self) -> int:
        return sum(map(len, self.blocks))

    def take(self, entities: np.ndarray, *columns: str) -> pa.Table:
        """The rows of these entities, with the given columns or else with all."""
        blocks = [block.select(columns or block.column_names) for block in self.blocks]
        return take_rows(blocks, np.asarray(entities, np.int64))

    def names_of(self, entity: int) -> list[str]:
        """One entity's name, and then its aliases."""
        for block in self.blocks:
            if entity < len(block):
                return [block["name"][entity].as_py(), *block["aliases"][entity].as_py()]
            entity -= len(block)
        raise IndexError(entity)

    def joined_names(self) -> Iterator[pa.Array]:
        """Block by block, each entity's name and aliases as one text, each after a space."""
        nothing, space = (pa.scalar(text, pa.large_string()) for text in ("", " "))
        for block in self.blocks:
            aliases = pc.binary_join(column(block, "aliases"), space)
            yield pc.binary_join_element_wise(nothing, column(block, "name"), aliases, space)

    def find(self, names: pa.Array) -> np.ndarray:
        """Finds entities by id, alternative id, page, name or an IRI's local name.

        The rest get NO_ENTITY. An IRI never finds an entity that has another IRI, even if their
        local names are the same, unless it is an alternative id.
        """
        entities = _look_up_entities(self._index, names)
        is_iri = pc.match_substring_regex(names.cast(pa.large_string()), IRI_SCHEME)
        rows = np.flatnonzero(np.asarray(is_iri, bool) & (entities >= 0))
        if len(rows):
            ids = column(self.take(entities[rows], "id"), "id")
            iris = names.take(rows).cast(pa.large_string())
            is_alternative = np.asarray(pc.is_in(iris, column(self.alternative_ids, "id")), bool)
            entities[rows[_are_different_iris(ids, iris) & ~is_alternative]] = NO_ENTITY
        return entities

    def entities_of(self, ids: Sequence[str]) -> list[list[int]]:
        """For each id, the entity whose id it is, and then those with it as an alternative id.

        If there are none, it may have or lack a prefix, or stand for an IRI. Names never match.
        """
        return [self._id_index.entities_of(id) for id in ids]

    @cached_property
    def _id_index(self) -> IdIndex:
        alternatives = self.alternative_ids.to_pydict()
        ids: list[tuple[str, int]] = []
        for start, block in zip(block_starts(self.blocks), self.blocks, strict=False):
            rows = np.flatnonzero(~is_replaced(block, self.alternative_ids))
            block_ids = column(block, "id").take(rows).to_pylist()
            ids += zip(block_ids, (start + rows).tolist(), strict=True)
        return IdIndex([*ids, *zip(alternatives["id"], alternatives["entity"], strict=True)])

    @cached_property
    def relations(self) -> list[str]:
        return column(self.part.table("relations"), "relation").to_pylist()

    def triple_blocks(self, split: Split = Split.TRAIN) -> Iterator[np.ndarray]:
        """Yields arrays of shape [triples, 3], whose columns are head, relation and tail."""
        for table in map(self.part.table, blocks_of(self.part, "triples")):
            heads, relations, tails, splits = (
                numbers(table, name) for name in tables.TRIPLES.names
            )
            yield np.stack([heads, relations, tails], axis=1)[splits == split]

    def triples(self, split: Split = Split.TRAIN) -> np.ndarray:
        return np.concatenate([np.zeros((0, 3), np.int32), *self.triple_blocks(split)])

    def parent_pairs(self) -> np.ndarray:
        """The distinct (child, parent) pairs of the training triples, sorted: [pairs, 2]."""
        to_parent = np.flatnonzero([bool(_TO_PARENT.search(name)) for name in self.relations])
        to_child = np.flatnonzero([bool(_TO_CHILD.search(name)) for name in self.relations])
        blocks = [np.zeros((0, 2), np.int32)]
        for triples in self.triple_blocks():
            blocks.append(triples[np.isin(triples[:, 1], to_parent)][:, [0, 2]])
            blocks.append(triples[np.isin(triples[:, 1], to_child)][:, [2, 0]])
        pairs = np.unique(np.concatenate(blocks), axis=0)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    def texts(self, entities: np.ndarray) -> pa.Array:
        """Each entity's name, types and description, joined by spaces."""
        table = self.take(entities, "name", "type", "description")
        columns = [column(table, name) for name in table.column_names]
        return pc.binary_join_element_wise(*columns, pa.scalar(" ", pa.large_string()))
