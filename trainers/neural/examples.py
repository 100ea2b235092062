"""Reads the `masks` stream by index, from memory-mapped blocks and shards."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...schemas.workspace.artifacts import Part
from ...transforms.text.kernels.arrays import Ragged, column, offsets_of
from ...transforms.text.kernels.jit import kernel
from ...transforms.text.kernels.random import seeds_of, uniforms
from ...transforms.text.masking.mention_offsets import Placed
from ...transforms.text.tokenizers.shards import shard_tokens
from ...transforms.text.tokenizers.tokenizer import SpecialTokens
from .batches import Batch, Layout, Mentions, Targets


class _Block(NamedTuple):
    segments: Ragged  # each a shard, a start and an end
    edits: Ragged  # each a start, an end, a kind and a target
    replacements: Ragged
    labels: Ragged

    @classmethod
    def read(cls, part: Part, stream: str) -> "_Block":
        table = part.table(stream)

        def records(name: str, *fields: str) -> Ragged:
            lists = column(table, name)
            values = [lists.values.field(f).cast("int64").fill_null(-1) for f in fields]
            return Ragged(lists.offsets.to_numpy(), np.stack(values, axis=1))

        return cls(
            records("segments", "shard", "token_start", "token_end"),
            records("edits", "token_start", "token_end", "kind", "target"),
            Ragged.of(column(table, "edits").values.field("replacement")),
            Ragged.of(column(table, "labels")),
        )


class Examples:
    """A row with a label is a pair, `[CLS] A [SEP] B [SEP]`. In any other, each segment has a frame
    and positions of its own, and sees no other.
    """

    def __init__(
        self, masks: Sequence[Part], shards: Sequence[Part], stream: str, frame: SpecialTokens
    ):
        parts = [part for part in masks if stream in part.files]
        self._frame, self._starts = frame, [part.index for part in parts]
        self._block = lru_cache(2)(lambda number: _Block.read(parts[number], stream))
        self._shard = lru_cache(4096)(lambda number: shard_tokens(shards[number].table("shard")))
        self._size = self._starts[-1] + len(parts[-1].table(stream)) if parts else 0

    def __len__(self) -> int:
        return self._size

    def batch(self, rows: range) -> Batch:
        if rows.stop > len(self):
            raise IndexError(f"row {rows.stop - 1} is beyond the {len(self)} that were written")
        pieces, at = [], rows.start
        while at < rows.stop:
            block, first = self._find(at)
            last = min(first + rows.stop - at, len(block.edits.offsets) - 1)
            text = self._text(block, first, last)
            seen = self._context(text, range(at, at + last - first))
            slots, lengths, hidden = _lay_out(block, first, last, text, seen, self._frame)
            hidden[0] += at - rows.start
            labels = block.labels.values[block.labels.offsets[first] : block.labels.offsets[last]]
            pieces.append((slots, lengths, hidden, labels))
            at += last - first
        lengths, hidden, labels = (np.concatenate(f, -1) for f in [*zip(*pieces, strict=True)][1:])
        ids, positions, groups = slots = np.zeros((3, len(rows), lengths.max()), np.int64)
        ids[:], at = self._frame.pad, 0
        for own, own_lengths, *_ in pieces:
            slots[:, at : (at := at + len(own_lengths)), : own.shape[2]] = own
        layout = Layout(ids, lengths)
        if len(labels):
            layout = layout._replace(segments=groups.clip(0))
        elif groups.max() > 0:
            groups[~layout.real] = -1
            layout = layout._replace(
                positions=positions, visible=groups[..., None] == groups[:, None]
            )
        return Batch(layout, Targets(*hidden), labels)

    def segments(self, rows: range) -> Ragged:
        """Each a shard, a start and an end."""
        found = [(block.segments, at) for block, at in map(self._find, rows)]
        own = [values[offsets[at] : offsets[at + 1]] for (offsets, values), at in found]
        return Ragged(offsets_of(np.array([len(each) for each in own])), np.concatenate(own))

    def _find(self, row: int) -> tuple[_Block, int]:
        number = bisect_right(self._starts, row) - 1
        return self._block(number), row - self._starts[number]

    def _text(self, block: _Block, first: int, last: int) -> np.ndarray:
        offsets, segments = block.segments
        own = segments[offsets[first] : offsets[last]].tolist()
        return np.concatenate([self._shard(shard)[start:end] for shard, start, end in own])

    def _context(self, text: np.ndarray, rows: range) -> np.ndarray:
        return text


class LinkedExamples(Examples):
    """With their mentions. Their slots are as if no edit changed the length of the text."""

    def __init__(
        self, masks: Sequence[Part], shards: Sequence[Part], stream: str, frame: SpecialTokens
    ):
        super().__init__(masks, shards, stream, frame)
        self._mentions = lru_cache(4096)(lambda number: shards[number].table("mentions"))

    def batch(self, rows: range) -> Batch:
        batch, (offsets, segments) = super().batch(rows), self.segments(rows)
        placed = Placed.read(self._mentions, offsets, *segments.T)
        slots = (at + 1 + placed.segment for at in (placed.start, placed.end))
        seeds = seeds_of((rows.start + placed.row) << 16 | placed.start, 0, 0)
        mentions = Mentions.listed(placed.table, placed.row, *slots)
        mentions = mentions._replace(draw=uniforms(seeds, np.arange(len(seeds))))
        return batch._replace(layout=batch.layout._replace(mentions=mentions))


class MismatchedContexts(Examples):
    """The same masks and targets, each amid the text of the example before it."""

    def _context(self, text: np.ndarray, rows: range) -> np.ndarray:
        def of(row: int) -> np.ndarray:
            block, at = self._find(row % len(self))
            return self._text(block, at, at + 1)

        return np.concatenate([np.resize(of(row - 1), len(of(row))) for row in rows])


@kernel
def _lay_out(
    block: _Block, first: int, last: int, text: np.ndarray, seen: np.ndarray, frame: SpecialTokens
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each slot's id, position and segment; the rows' lengths; and the fields of `Targets`."""
    (segment_offsets, segments), (edit_offsets, edits), put, labels = block
    lengths, hidden = np.zeros(last - first, np.int64), 0
    for row in range(first, last):
        is_pair = labels.offsets[row + 1] > labels.offsets[row]
        for segment in range(segment_offsets[row], segment_offsets[row + 1]):
            opens = frame.cls >= 0 and (segment == segment_offsets[row] or not is_pair)
            lengths[row - first] += opens + segments[segment, 2] - segments[segment, 1] + 1
        for edit in range(edit_offsets[row], edit_offsets[row + 1]):
            size = edits[edit, 1] - edits[edit, 0]
            lengths[row - first] += put.offsets[edit + 1] - put.offsets[edit] - size
            hidden += size

    slots = np.zeros((3, last - first, lengths.max()), np.int64)
    targets = np.empty((8, hidden), np.int64)
    read = count = 0
    for row in range(first, last):
        is_pair = labels.offsets[row + 1] > labels.offsets[row]
        line, edit, slot, at, end = row - first, edit_offsets[row], 0, 0, 0
        for number in range(segment_offsets[row + 1] - segment_offsets[row]):
            opened, segment = slot, segment_offsets[row] + number
            end += segments[segment, 2] - segments[segment, 1]
            if frame.cls >= 0 and not (number and is_pair):
                slots[0, line, slot], slot = frame.cls, slot + 1
            while at < end:
                if edit == edit_offsets[row + 1] or at < edits[edit, 0]:
                    slots[0, line, slot], slot, at = seen[read + at], slot + 1, at + 1
                    continue
                start, size = slot, edits[edit, 1] - at
                for place in range(put.offsets[edit], put.offsets[edit + 1]):
                    slots[0, line, slot], slot = put.values[place], slot + 1
                for offset in range(size):
                    targets[0, count], targets[2, count] = line, text[read + at + offset]
                    targets[1, count] = start + offset * (slot - start == size)
                    targets[3, count], targets[4, count], targets[5, count] = start, slot, offset
                    targets[6, count], targets[7, count] = edits[edit, 2], edits[edit, 3]
                    count += 1
                at, edit = at + size, edit + 1
            slots[0, line, slot], slot = frame.sep, slot + 1
            for each in range(opened, slot):
                slots[1, line, each], slots[2, line, each] = each - opened, number
        for each in range(slot, slots.shape[2]):
            slots[0, line, each] = frame.pad
        read += end
    return slots, lengths, targets
