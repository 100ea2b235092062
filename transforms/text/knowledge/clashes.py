"""Finds ids that stand for different things, before their rows are merged into one entity."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.errors import TextmillError
from ..kernels.arrays import column, offsets_of, pc
from .base import IRI, take_rows
from .rdf import BLANK_NODE

ROWS_AT_ONCE = 50_000


class Rows(NamedTuple):
    """A block of a table's entities."""

    source: str  # a file, or whatever else has one set of ids
    table: pa.Table
    has_unique_ids: bool  # by nature, as a wiki's titles are


class _Naming(NamedTuple):
    """What one source calls an entity, by the spelling in lower case."""

    names: dict[str, str]
    aliases: set[str]


def check_ids(blocks: Sequence[Rows], entities: np.ndarray) -> list[str]:
    """Refuses an id that two sources name differently. Gives notes on those that one source does.

    `entities` has a number for the id of each row.
    """
    renamed: dict[str, list[str]] = {}  # by source, the first such id with its names
    counts = Counter[str]()
    unique = {block.source for block in blocks if block.has_unique_ids}
    for id, namings in _repeated_ids(blocks, entities):
        for first, second in combinations(namings, 2):
            if id.startswith(BLANK_NODE):
                raise _blank_node_clash(id, first, second)
            if not _agree(namings[first], namings[second]):
                raise _clash(id, {source: namings[source] for source in (first, second)})
        for source, naming in namings.items():
            if len(naming.names) > 1 and source not in unique:
                renamed.setdefault(source, [id, *naming.names.values()])
                counts[source] += 1
    return [
        f"{source}: ids whose rows have several names, and are one entity: {counts[source]:,}. "
        f"The first is {id!r}, which is {name!r} and {other!r}."
        for source, (id, name, other, *_) in renamed.items()
    ]


def _repeated_ids(
    blocks: Sequence[Rows], entities: np.ndarray
) -> Iterator[tuple[str, dict[str, _Naming]]]:
    """An IRI is left out, since it means one thing wherever it stands."""
    if not blocks:
        return
    tables = [block.table.select(["id", "name", "aliases"]) for block in blocks]
    firsts = offsets_of(np.array([len(table) for table in tables]))
    is_doubted = np.zeros(int(entities.max(initial=0)) + 1, np.bool_)
    for first, block in zip(firsts, blocks, strict=False):
        if not block.has_unique_ids:
            is_local = pc.invert(pc.match_substring_regex(column(block.table, "id"), IRI))
            is_doubted[entities[first + np.flatnonzero(np.asarray(is_local, bool))]] = True
    is_doubted &= np.bincount(entities, minlength=len(is_doubted)) > 1
    rows = np.flatnonzero(is_doubted[entities])
    rows = rows[np.argsort(entities[rows], kind="stable")]

    current, namings = "", dict[str, _Naming]()
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[start : start + ROWS_AT_ONCE]
        homes = np.searchsorted(firsts, some, "right") - 1
        for home, row in zip(homes, take_rows(tables, some).to_pylist(), strict=True):
            if row["id"] != current:
                yield current, namings
                current, namings = row["id"], {}
            naming = namings.setdefault(blocks[home].source, _Naming({}, set()))
            if row["name"]:
                naming.names.setdefault(_folded(row["name"]), row["name"])
            naming.aliases.update(map(_folded, row["aliases"]))
    yield current, namings


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def _agree(first: _Naming, second: _Naming) -> bool:
    if not (first.names and second.names):
        return True
    known = first.names.keys() & {*second.names, *second.aliases}
    return bool(known or second.names.keys() & first.aliases)


def _clash(id: str, namings: dict[str, _Naming]) -> TextmillError:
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
