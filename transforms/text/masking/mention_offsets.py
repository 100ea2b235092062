"""Mentions in the units of a partition's text, such as tokens, and in the examples cut from it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, expand, look_up, numbers, offsets_of, spread_ranges

NEAR_MENTIONS, NEAR_TOKENS = 6, 48


def characters_before(chunks: Ragged) -> np.ndarray:
    """For each byte, and for the end, how many characters have begun before it."""
    return offsets_of(chunks.values & 0xC0 != 0x80)


class Edge(NamedTuple):
    unit: np.ndarray
    beyond: np.ndarray  # its characters outside the mention


def place_mentions(
    partition: Part,
    offsets: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    joined: tuple[Ragged, Ragged] | None = None,
) -> tuple[Edge, Edge]:
    """The first and the last of the units that each mention touches, counted through the partition.

    Distinct chunk i has the units from `offsets[i]` on. Each starts and ends at a character of it.
    Where some chunks were `joined`, those are the distinct chunks and the documents as their ids.
    """
    table, linked = partition.table("chunks"), partition.table("linked")
    chunks, documents = joined or (
        Ragged.of(column(partition.table("dictionary"), "chunk")),
        Ragged.of(column(table, "chunks")),
    )
    firsts = offsets_of(np.diff(characters_before(chunks)[chunks.offsets])[documents.values])
    bases = firsts[:-1].repeat(np.diff(offsets)[documents.values])
    rows = np.searchsorted(numbers(table, "document"), numbers(linked, "document"))

    def flat(edges: np.ndarray) -> np.ndarray:
        own = bases + expand(documents, Ragged(offsets, edges.astype(np.int64))).values
        return np.append(own, firsts[-1] + 1)

    starts, ends, before = flat(starts), flat(ends), firsts[documents.offsets[rows]]
    opens, closes = before + numbers(linked, "char_start"), before + numbers(linked, "char_end")
    first, last = np.searchsorted(ends, opens, "right"), np.searchsorted(starts, closes) - 1
    return Edge(first, opens - starts[first]), Edge(last, ends[last] - closes)


def find_tails(linked: pa.Table, starts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether each mention ends one of the triples in `pairs`, whose head is mentioned near it."""
    rows = np.flatnonzero((numbers(linked, "entity") >= 0) & bool(len(pairs)))
    entities = numbers(linked, "entity")[rows].astype(int)
    documents = numbers(linked, "document")[rows]
    found, starts = np.zeros(len(linked), np.bool_), starts[rows]
    for gap in range(1, NEAR_MENTIONS + 1):
        is_near = (starts[gap:] - starts[:-gap] <= NEAR_TOKENS) & (
            documents[gap:] == documents[:-gap]
        )
        first = np.flatnonzero(is_near & (entities[gap:] != entities[:-gap]))
        for head, tail in ((first, first + gap), (first + gap, first)):
            found[rows[tail]] |= look_up(pairs, entities[head] << 32 | entities[tail])[1]
    return found


class Placed(NamedTuple):
    """The mentions that lie whole in some examples, in reading order."""

    row: np.ndarray
    segment: np.ndarray  # its number in the row
    start: np.ndarray  # in the row's segments laid end to end
    end: np.ndarray
    table: pa.Table  # of `PLACED`

    @classmethod
    def read(
        cls,
        mentions_of: Callable[[int], pa.Table],
        offsets: np.ndarray,
        shards: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
    ) -> "Placed":
        """Example i has the segments from `offsets[i]` to the next."""
        found, owners = [tables.PLACED.empty_table()], [np.zeros(0, np.int64)]
        for home in np.unique(shards).tolist():
            own, table = np.flatnonzero(shards == home), mentions_of(home)
            firsts = np.searchsorted(numbers(table, "token_start"), starts[own])
            lasts = np.searchsorted(numbers(table, "token_end"), ends[own], "right")
            segments, rows = spread_ranges(firsts, lasts)
            found.append(table.take(rows))
            owners.append(own[segments])
        order = np.argsort(segments := np.concatenate(owners), kind="stable")
        table, segments = pa.concat_tables(found).take(order).combine_chunks(), segments[order]
        rows, before = np.searchsorted(offsets, segments, "right") - 1, offsets_of(ends - starts)
        shift = before[segments] - before[offsets[rows]] - starts[segments]
        start, end = (numbers(table, name) + shift for name in ("token_start", "token_end"))
        return cls(rows, segments - offsets[rows], start, end, table)

    def where(self, wanted: np.ndarray) -> "Placed":
        rows = np.flatnonzero(wanted) if wanted.dtype == np.bool_ else wanted
        return Placed._make([*(field[rows] for field in self[:4]), self.table.take(rows)])

    def field(self, name: str) -> np.ndarray:
        return column(self.table, name).to_numpy(zero_copy_only=False)

    def covering(self, shape: tuple[int, ...], inner: bool = False) -> np.ndarray:
        """[example, token]: their tokens, or with `inner` all but each one's first."""
        flags = np.zeros(shape, np.bool_)
        owners, places = spread_ranges(self.start + inner, self.end)
        flags[self.row[owners], places] = True
        return flags
