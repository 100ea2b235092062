"""Reads the `masks` stream by index, from memory-mapped blocks and shards."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...schemas.storage.paths import Url, locate
from ...schemas.workspace.artifacts import Part
from ...transforms.text.kernels.arrays import Ragged, column, offsets_of
from ...transforms.text.kernels.jit import kernel
from ...transforms.text.kernels.random import seeds_of, uniforms
from ...transforms.text.masking.mention_offsets import ExampleMentions
from ...transforms.text.masking.mixing import WINDOW_PARTS
from ...transforms.text.tokenizers.shards import shard_tokens
from ...transforms.text.tokenizers.tokenizer import SpecialTokens
from .batches import Batch, Layout, Mentions, Targets
from .prefetching import Prefetcher

OPEN_SHARDS = 4 * WINDOW_PARTS  # A shard that is open keeps its room in a bucket's cache.

# The planes of the [3, row, slot] array that `_lay_out` fills.
_IDS, _POSITIONS, _SEGMENTS = range(3)
# The rows of its [8, target] array, which are the fields of `Targets`.
_ROW, _SLOT, _TOKEN, _SPAN_START, _SPAN_END, _OFFSET, _KIND, _TARGET = range(8)


class _MaskBlock(NamedTuple):
    """One file of the stream. It has no text, only ranges of the shards and edits to them."""

    segments: Ragged  # for each example, [segment, (shard, start, end)]
    edits: Ragged  # for each example, [edit, (start, end, kind, target)]
    replacements: Ragged  # for each edit, the ids that replace its span
    labels: Ragged  # for each example, one label or none

    @classmethod
    def read(cls, part: Part, stream: str) -> "_MaskBlock":
        table = part.table(stream)

        def records(name: str, *fields: str) -> Ragged:
            lists = column(table, name)
            values = [lists.values.field(field).cast("int64").fill_null(-1) for field in fields]
            return Ragged(lists.offsets.to_numpy(), np.stack(values, axis=1))

        return cls(
            segments=records("segments", "shard", "token_start", "token_end"),
            edits=records("edits", "token_start", "token_end", "kind", "target"),
            replacements=Ragged.of(column(table, "edits").values.field("replacement")),
            labels=Ragged.of(column(table, "labels")),
        )


class _BatchPart(NamedTuple):
    """The rows of a batch that come from one block."""

    grid: np.ndarray  # [3, row, slot]
    lengths: np.ndarray
    targets: np.ndarray  # [8, target]
    labels: np.ndarray


class Examples:
    """Masked examples, which are assembled from the shards as they are read.

    A row with a label is a pair, `[CLS] A [SEP] B [SEP]`. In any other row, each segment has its
    own special tokens and positions, and does not attend to the other segments.
    """

    def __init__(
        self, masks: Sequence[Part], shards: Sequence[Part], stream: str, special: SpecialTokens
    ):
        parts = [part for part in masks if stream in part.files]
        self._special_tokens = special
        self._block_starts = [part.index for part in parts]
        in_bucket = isinstance(locate(shards[0].files["shard"].path), Url)
        prefetcher = Prefetcher(parts, shards) if in_bucket and stream == "train" else None

        def read_block(index: int) -> _MaskBlock:
            if prefetcher:
                prefetcher.reach(index)
            return _MaskBlock.read(parts[index], stream)

        self._block = lru_cache(2)(read_block)
        self._shard = lru_cache(OPEN_SHARDS)(lambda at: shard_tokens(shards[at].table("shard")))
        self._size = self._block_starts[-1] + len(parts[-1].table(stream)) if parts else 0

    def __len__(self) -> int:
        return self._size

    def batch(self, rows: range) -> Batch:
        if rows.stop > len(self):
            raise IndexError(f"row {rows.stop - 1} is beyond the {len(self)} that were written")
        parts = list(self._read_by_block(rows))
        lengths = np.concatenate([part.lengths for part in parts])
        targets = np.concatenate([part.targets for part in parts], axis=1)
        labels = np.concatenate([part.labels for part in parts])

        grid = np.zeros((3, len(rows), lengths.max()), np.int64)
        grid[_IDS] = self._special_tokens.pad
        start = 0
        for part in parts:
            _, row_count, slot_count = part.grid.shape
            grid[:, start : start + row_count, :slot_count] = part.grid
            start += row_count

        ids, positions, segments = grid
        layout = Layout(ids, lengths)
        if len(labels):
            layout = layout._replace(segments=segments.clip(0))
        elif segments.max() > 0:
            layout = layout._replace(positions=positions)
        return Batch(layout, Targets(*targets), labels)

    def segments(self, rows: range) -> Ragged:
        """For each row, where its text is, as [segment, (shard, start, end)]."""
        by_row = []
        for row in rows:
            block, index = self._locate(row)
            offsets, values = block.segments
            by_row.append(values[offsets[index] : offsets[index + 1]])
        counts = np.array([len(segments) for segments in by_row])
        return Ragged(offsets_of(counts), np.concatenate(by_row))

    def _read_by_block(self, rows: range) -> Iterator[_BatchPart]:
        row = rows.start
        while row < rows.stop:
            block, start = self._locate(row)
            end = min(start + rows.stop - row, len(block.edits.offsets) - 1)
            text = self._text(block, start, end)
            context = self._context(text, range(row, row + end - start))
            grid, lengths, targets = _lay_out(
                block, start, end, text, context, self._special_tokens
            )
            targets[_ROW] += row - rows.start
            labels = block.labels.values[block.labels.offsets[start] : block.labels.offsets[end]]
            yield _BatchPart(grid, lengths, targets, labels)
            row += end - start

    def _locate(self, row: int) -> tuple[_MaskBlock, int]:
        """The block that has this row, and the row's index in it."""
        index = bisect_right(self._block_starts, row) - 1
        return self._block(index), row - self._block_starts[index]

    def _text(self, block: _MaskBlock, row_start: int, row_end: int) -> np.ndarray:
        """The unmasked tokens of these rows of the block, concatenated."""
        offsets, values = block.segments
        segments = values[offsets[row_start] : offsets[row_end]].tolist()
        return np.concatenate([self._shard(shard)[start:end] for shard, start, end in segments])

    def _context(self, text: np.ndarray, rows: range) -> np.ndarray:
        """The tokens that the network sees between the masked spans."""
        return text


class LinkedExamples(Examples):
    """Examples with their mentions, whose slots assume that no edit changes the text's length."""

    def __init__(
        self, masks: Sequence[Part], shards: Sequence[Part], stream: str, special: SpecialTokens
    ):
        super().__init__(masks, shards, stream, special)
        self._mentions = lru_cache(OPEN_SHARDS)(lambda index: shards[index].table("mentions"))

    def batch(self, rows: range) -> Batch:
        batch = super().batch(rows)
        offsets, segments = self.segments(rows)
        placed = ExampleMentions.read(self._mentions, offsets, *segments.T)
        special_before = 1 + placed.segment  # [CLS], and a [SEP] for each earlier segment
        mentions = Mentions.listed(
            placed.table, placed.row, placed.start + special_before, placed.end + special_before
        )
        seeds = seeds_of((rows.start + placed.row) << 16 | placed.start, 0, 0)
        mentions = mentions._replace(draw=uniforms(seeds, np.arange(len(seeds))))
        return batch._replace(layout=batch.layout._replace(mentions=mentions))


class MismatchedContexts(Examples):
    """A control: each example keeps its masks and targets, amid the previous example's text."""

    def _context(self, text: np.ndarray, rows: range) -> np.ndarray:
        def text_of(row: int) -> np.ndarray:
            block, index = self._locate(row % len(self))
            return self._text(block, index, index + 1)

        return np.concatenate([np.resize(text_of(row - 1), len(text_of(row))) for row in rows])


@kernel
def _lay_out(
    block: _MaskBlock,
    row_start: int,
    row_end: int,
    text: np.ndarray,
    context: np.ndarray,
    special: SpecialTokens,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Applies the edits of these rows to their text, and adds the special tokens.

    It returns each slot's id, position and segment, the rows' lengths, and the targets.
    """
    segment_offsets, segments = block.segments
    edit_offsets, edits = block.edits
    replacement_offsets, replacements = block.replacements
    label_offsets = block.labels.offsets

    # The first pass only measures the output.
    lengths = np.zeros(row_end - row_start, np.int64)
    target_count = 0
    for row in range(row_start, row_end):
        is_pair = label_offsets[row + 1] > label_offsets[row]
        for segment in range(segment_offsets[row], segment_offsets[row + 1]):
            if special.cls >= 0 and (segment == segment_offsets[row] or not is_pair):
                lengths[row - row_start] += 1
            lengths[row - row_start] += segments[segment, 2] - segments[segment, 1] + 1
        for edit in range(edit_offsets[row], edit_offsets[row + 1]):
            span_size = edits[edit, 1] - edits[edit, 0]
            replacement_size = replacement_offsets[edit + 1] - replacement_offsets[edit]
            lengths[row - row_start] += replacement_size - span_size
            target_count += span_size

    grid = np.zeros((3, row_end - row_start, lengths.max()), np.int64)
    targets = np.empty((8, target_count), np.int64)
    text_start = 0  # where the row starts in `text`
    target = 0
    for row in range(row_start, row_end):
        is_pair = label_offsets[row + 1] > label_offsets[row]
        batch_row = row - row_start
        edit = edit_offsets[row]
        slot = 0
        token = 0  # the index of the next token within the row's text
        segment_end = 0
        for segment_index in range(segment_offsets[row + 1] - segment_offsets[row]):
            first_slot = slot
            segment = segment_offsets[row] + segment_index
            segment_end += segments[segment, 2] - segments[segment, 1]
            if special.cls >= 0 and (segment_index == 0 or not is_pair):
                grid[_IDS, batch_row, slot] = special.cls
                slot += 1
            while token < segment_end:
                if edit == edit_offsets[row + 1] or token < edits[edit, 0]:
                    grid[_IDS, batch_row, slot] = context[text_start + token]
                    slot += 1
                    token += 1
                    continue
                span_start = slot
                span_size = edits[edit, 1] - token
                for index in range(replacement_offsets[edit], replacement_offsets[edit + 1]):
                    grid[_IDS, batch_row, slot] = replacements[index]
                    slot += 1
                keeps_length = slot - span_start == span_size
                for offset in range(span_size):
                    targets[_ROW, target] = batch_row
                    targets[_SLOT, target] = span_start + offset if keeps_length else span_start
                    targets[_TOKEN, target] = text[text_start + token + offset]
                    targets[_SPAN_START, target] = span_start
                    targets[_SPAN_END, target] = slot
                    targets[_OFFSET, target] = offset
                    targets[_KIND, target] = edits[edit, 2]
                    targets[_TARGET, target] = edits[edit, 3]
                    target += 1
                token += span_size
                edit += 1
            grid[_IDS, batch_row, slot] = special.sep
            slot += 1
            for filled in range(first_slot, slot):
                grid[_POSITIONS, batch_row, filled] = filled - first_slot
                grid[_SEGMENTS, batch_row, filled] = segment_index
        for padded in range(slot, grid.shape[2]):
            grid[_IDS, batch_row, padded] = special.pad
        text_start += segment_end
    return grid, lengths, targets
