"""Converts mentions from characters to tokens or words, and locates them in training examples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, look_up, numbers, offsets_of, spread_ranges
from ..kernels.characters import characters_before
from ..kernels.id_rows import expand

# A triple's head and tail count as near each other within both of these distances.
NEAR_MENTIONS = 6
NEAR_TOKENS = 48


class MentionEdge(NamedTuple):
    """For each mention, the unit (a token or a word) at one of its ends."""

    unit: np.ndarray
    beyond: np.ndarray  # how many of the unit's characters lie outside the mention


def place_mentions(
    partition: Part,
    unit_offsets: np.ndarray,
    char_starts: np.ndarray,
    char_ends: np.ndarray,
    joined: tuple[Ragged, Ragged] | None = None,
) -> tuple[MentionEdge, MentionEdge]:
    """The first and the last unit that each mention touches, numbered through the partition.

    Distinct chunk i has the units from `unit_offsets[i]` on, and their spans count its characters.
    If some chunks were `joined`, that gives the distinct chunks and the documents as their ids.
    """
    chunk_table = partition.table("chunks")
    linked = partition.table("linked")
    if joined:
        chunks, documents = joined
    else:
        chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
        documents = Ragged.of(column(chunk_table, "chunks"))

    # From here on, characters are counted through all documents laid end to end.
    chunk_lengths = np.diff(characters_before(chunks)[chunks.offsets])
    chunk_starts = offsets_of(chunk_lengths[documents.values])
    chunk_start_of_unit = chunk_starts[:-1].repeat(np.diff(unit_offsets)[documents.values])

    def in_partition(in_chunk: np.ndarray) -> np.ndarray:
        by_chunk = Ragged(unit_offsets, in_chunk.astype(np.int64))
        past_the_end = chunk_starts[-1] + 1
        return np.append(chunk_start_of_unit + expand(documents, by_chunk).values, past_the_end)

    unit_starts, unit_ends = in_partition(char_starts), in_partition(char_ends)
    rows = np.searchsorted(numbers(chunk_table, "document"), numbers(linked, "document"))
    document_starts = chunk_starts[documents.offsets[rows]]
    mention_starts = document_starts + numbers(linked, "char_start")
    mention_ends = document_starts + numbers(linked, "char_end")

    first = np.searchsorted(unit_ends, mention_starts, "right")
    last = np.searchsorted(unit_starts, mention_ends) - 1
    return (
        MentionEdge(first, beyond=mention_starts - unit_starts[first]),
        MentionEdge(last, beyond=unit_ends[last] - mention_ends),
    )


def find_tails(linked: pa.Table, token_starts: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Whether each mention is the tail of a triple whose head is mentioned near it.

    `pairs` has `head << 32 | tail` for every triple, sorted.
    """
    is_tail = np.zeros(len(linked), np.bool_)
    if not len(pairs):
        return is_tail
    rows = np.flatnonzero(numbers(linked, "entity") >= 0)
    entities = numbers(linked, "entity")[rows].astype(int)
    documents = numbers(linked, "document")[rows]
    starts = token_starts[rows]
    for gap in range(1, NEAR_MENTIONS + 1):
        is_near = starts[gap:] - starts[:-gap] <= NEAR_TOKENS
        is_near &= documents[gap:] == documents[:-gap]
        earlier = np.flatnonzero(is_near & (entities[gap:] != entities[:-gap]))
        later = earlier + gap
        for head, tail in ((earlier, later), (later, earlier)):
            _, is_triple = look_up(pairs, entities[head] << 32 | entities[tail])
            is_tail[rows[tail]] |= is_triple
    return is_tail


class ExampleMentions(NamedTuple):
    """The mentions that lie wholly within some examples, in reading order."""

    row: np.ndarray  # the example
    segment: np.ndarray  # the segment's number within the example
    start: np.ndarray  # in tokens of the example's segments, laid end to end
    end: np.ndarray
    table: pa.Table  # has the schema `PLACED`

    @classmethod
    def read(
        cls,
        mentions_of_shard: Callable[[int], pa.Table],
        offsets: np.ndarray,
        shards: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
    ) -> "ExampleMentions":
        """Example i has the segments from `offsets[i]` to the next, each a range of a shard."""
        shard_tables = [tables.TOKEN_MENTIONS.empty_table()]
        shard_segments = [np.zeros(0, np.int64)]
        for shard in np.unique(shards).tolist():
            in_shard = np.flatnonzero(shards == shard)
            mentions = mentions_of_shard(shard)
            firsts = np.searchsorted(numbers(mentions, "token_start"), starts[in_shard])
            lasts = np.searchsorted(numbers(mentions, "token_end"), ends[in_shard], "right")
            owners, mention_rows = spread_ranges(firsts, lasts)
            shard_tables.append(mentions.take(mention_rows))
            shard_segments.append(in_shard[owners])

        segments = np.concatenate(shard_segments)
        order = np.argsort(segments, kind="stable")
        segments = segments[order]
        table = pa.concat_tables(shard_tables).take(order).combine_chunks()

        rows = np.searchsorted(offsets, segments, "right") - 1
        tokens_before = offsets_of(ends - starts)
        shift = tokens_before[segments] - tokens_before[offsets[rows]] - starts[segments]
        return cls(
            row=rows,
            segment=segments - offsets[rows],
            start=numbers(table, "token_start") + shift,
            end=numbers(table, "token_end") + shift,
            table=table,
        )

    def where(self, selection: np.ndarray) -> "ExampleMentions":
        """Selects mentions by a boolean mask or by their indices."""
        kept = np.flatnonzero(selection) if selection.dtype == np.bool_ else selection
        table = self.table.take(kept)
        return ExampleMentions(
            self.row[kept], self.segment[kept], self.start[kept], self.end[kept], table
        )

    def field(self, name: str) -> np.ndarray:
        return column(self.table, name).to_numpy(zero_copy_only=False)

    def covering(self, shape: tuple[int, ...], skip_first: bool = False) -> np.ndarray:
        """Flags the mentions' tokens as [example, length], optionally without each one's first."""
        flags = np.zeros(shape, np.bool_)
        starts = self.start + 1 if skip_first else self.start
        owners, positions = spread_ranges(starts, self.end)
        flags[self.row[owners], positions] = True
        return flags
