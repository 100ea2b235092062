"""Reads the `masks` stream by index, from memory-mapped blocks and shards."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np

from ...schemas.artifacts import Part
from ...transforms.text.arrays import Ragged, column
from ...transforms.text.bpe import CLS, PAD, SEP
from ...transforms.text.shards import shard_tokens


class Targets(NamedTuple):
    """One entry for each edited token. Positions count [CLS]."""

    row: np.ndarray
    position: np.ndarray
    token: np.ndarray  # what stood there
    span_start: np.ndarray
    span_end: np.ndarray

    def where(self, wanted: np.ndarray) -> "Targets":
        return Targets(*(field[wanted] for field in self))


class Batch(NamedTuple):
    ids: np.ndarray  # [row, position]: [CLS], the edited text, [SEP], padding
    lengths: np.ndarray
    targets: Targets

    def blank(self) -> "Batch":
        """With nothing to predict, so that it adds nothing to any loss."""
        return self._replace(targets=self.targets.where(self.targets.row < 0))


class Stream(Protocol):
    """Examples by index: all that the loop asks of its data."""

    def __len__(self) -> int: ...

    def batch(self, rows: range) -> Batch: ...


class _Block:
    def __init__(self, part: Part, stream: str):
        table = part.table(stream)
        segments, edits = column(table, "segments").values, column(table, "edits")
        self.rows = len(table)
        self.segments = np.stack([field.to_numpy() for field in segments.flatten()], axis=1)
        self.edit_offsets = edits.offsets.to_numpy()
        self.starts = edits.values.field("token_start").to_numpy()
        self.ends = edits.values.field("token_end").to_numpy()
        self.replacements = Ragged.of(edits.values.field("replacement"))


class Examples:
    """One stream of single segments, whose edits keep their length."""

    def __init__(self, masks: Sequence[Part], shards: Sequence[Part], stream: str):
        parts = [part for part in masks if stream in part.files]
        self._starts = [part.index for part in parts]
        self._block = lru_cache(2)(lambda number: _Block(parts[number], stream))
        self._shard = lru_cache(4096)(lambda number: shard_tokens(shards[number].table("shard")))
        self._size = self._starts[-1] + self._block(len(parts) - 1).rows if parts else 0

    def __len__(self) -> int:
        return self._size

    def batch(self, rows: range) -> Batch:
        pieces, at = [], rows.start
        while at < rows.stop:
            number = bisect_right(self._starts, at) - 1
            block, start = self._block(number), self._starts[number]
            end = min(rows.stop, start + block.rows)
            if end <= at:
                raise IndexError(f"row {at} is beyond the {len(self)} that were written")
            pieces.append(_slice(block, at - start, end - start, at - rows.start))
            at = end
        segments, row, position, put, start, end = map(np.concatenate, zip(*pieces, strict=True))

        lengths = segments[:, 2] - segments[:, 1] + 2
        ids = np.full((len(rows), lengths.max()), PAD, np.int64)
        for line, (shard, first, last) in zip(ids, segments.tolist(), strict=True):
            line[1 : 1 + last - first] = self._shard(shard)[first:last]
        ids[:, 0], ids[np.arange(len(rows)), lengths - 1] = CLS, SEP
        targets = Targets(row, position, ids[row, position], start, end)
        ids[row, position] = put
        return Batch(ids, lengths, targets)


def _slice(block: _Block, first: int, last: int, first_row: int) -> tuple[np.ndarray, ...]:
    """These rows' segments, and for each edited token its row, position, new id and span."""
    offsets = block.edit_offsets[first : last + 1]
    edits = slice(offsets[0], offsets[-1])
    starts, ends = (1 + bounds[edits].astype(np.int64) for bounds in (block.starts, block.ends))
    put_offsets = block.replacements.offsets[offsets[0] : offsets[-1] + 1]
    put, sizes = block.replacements.values[put_offsets[0] : put_offsets[-1]], ends - starts
    rows = np.arange(first_row, first_row + last - first).repeat(np.diff(offsets)).repeat(sizes)
    positions = np.arange(put_offsets[0], put_offsets[-1]) + (starts - put_offsets[:-1]).repeat(
        sizes
    )
    return (
        block.segments[first:last],
        rows,
        positions,
        put,
        starts.repeat(sizes),
        ends.repeat(sizes),
    )
