"""Finds ids that stand for different things, before their rows are merged into one entity."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.errors import TextmillError
from ..kernels.arrays import column, pc
from .base import IRI_SCHEME, block_starts, take_rows
from .rdf import BLANK_NODE

BATCH_ROWS = 50_000


class EntityBlock(NamedTuple):
    """A block of entity rows from one source."""

    source: str  # This is a file, or whatever else has its own namespace of ids.
    table: pa.Table
    has_unique_ids: bool  # This is true where ids cannot clash, as with a wiki's titles.


class _Naming(NamedTuple):
    """What one source calls an entity."""

    names: dict[str, str]  # This maps each normalised name to its first spelling.
    aliases: set[str]  # These are normalised.


def check_ids(blocks: Sequence[EntityBlock], entities: np.ndarray) -> list[str]:
    """Refuses an id that two sources name differently. If one source does, it returns a warning.

    `entities` has the number of each row's id.
    """
    first_examples: dict[str, list[str]] = {}  # For each source, this has an id and its names.
    counts = Counter[str]()
    trusted_sources = {block.source for block in blocks if block.has_unique_ids}
    for id, namings in _repeated_ids(blocks, entities):
        for first, second in combinations(namings, 2):
            if id.startswith(BLANK_NODE):
                raise _blank_node_clash(id, first, second)
            if not _agree(namings[first], namings[second]):
                raise _name_clash(id, {source: namings[source] for source in (first, second)})
        for source, naming in namings.items():
            if len(naming.names) > 1 and source not in trusted_sources:
                first_examples.setdefault(source, [id, *naming.names.values()])
                counts[source] += 1
    return [
        f"{source}: ids whose rows have several names, and are one entity: {counts[source]:,}. "
        f"The first is {id!r}, which is {name!r} and {other!r}."
        for source, (id, name, other, *_) in first_examples.items()
    ]


def _repeated_ids(
    blocks: Sequence[EntityBlock], entities: np.ndarray
) -> Iterator[tuple[str, dict[str, _Naming]]]:
    """Yields each id that may clash, with what each source calls it."""
    if not blocks:
        return
    tables = [block.table.select(["id", "name", "aliases"]) for block in blocks]
    starts = block_starts(tables)
    rows = _suspect_rows(blocks, starts, entities)

    id = ""
    namings: dict[str, _Naming] = {}
    for offset in range(0, len(rows), BATCH_ROWS):
        batch = rows[offset : offset + BATCH_ROWS]
        block_of_row = np.searchsorted(starts, batch, "right") - 1
        for block, row in zip(block_of_row, take_rows(tables, batch).to_pylist(), strict=True):
            if row["id"] != id:
                yield id, namings
                id = row["id"]
                namings = {}
            naming = namings.setdefault(blocks[block].source, _Naming(names={}, aliases=set()))
            if row["name"]:
                naming.names.setdefault(_normalise(row["name"]), row["name"])
            naming.aliases.update(map(_normalise, row["aliases"]))
    yield id, namings


def _suspect_rows(
    blocks: Sequence[EntityBlock], starts: np.ndarray, entities: np.ndarray
) -> np.ndarray:
    """The rows of repeated ids, sorted by entity. IRIs are global, so they cannot clash."""
    is_suspect = np.zeros(int(entities.max(initial=0)) + 1, np.bool_)
    for start, block in zip(starts, blocks, strict=False):
        if not block.has_unique_ids:
            is_local = pc.invert(pc.match_substring_regex(column(block.table, "id"), IRI_SCHEME))
            is_suspect[entities[start + np.flatnonzero(np.asarray(is_local, bool))]] = True
    is_suspect &= np.bincount(entities, minlength=len(is_suspect)) > 1
    rows = np.flatnonzero(is_suspect[entities])
    return rows[np.argsort(entities[rows], kind="stable")]


def _normalise(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _agree(first: _Naming, second: _Naming) -> bool:
    """Whether either source has no name, or one's name is a name or an alias in the other."""
    if not (first.names and second.names):
        return True
    second_knows_first = first.names.keys() & {*second.names, *second.aliases}
    first_knows_second = second.names.keys() & first.aliases
    return bool(second_knows_first or first_knows_second)


def _name_clash(id: str, namings: dict[str, _Naming]) -> TextmillError:
    first, second = (
        f"{next(iter(naming.names.values()))!r} in {source}" for source, naming in namings.items()
    )
    return TextmillError(
        f"The id {id!r} is {first}, and {second}. If these are different things, give a table "
        "its own ids, as in knowledge.entities: [{path: ..., id_prefix: 'product:'}]. If a table "
        "has further names for the other's entities, give it synonyms: true."
    )


def _blank_node_clash(id: str, first: str, second: str) -> TextmillError:
    return TextmillError(
        f"{first} and {second} both have the blank node {id}, whose label holds only within one "
        "file. Give one file an id_prefix, as in {path: ..., id_prefix: 'a:'}, which leaves its "
        "IRIs as they are. If the files are pieces of one graph, give them synonyms: true."
    )
