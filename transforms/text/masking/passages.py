"""Cuts documents into passages of an example's length, and fetches them by number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, find_groups, numbers, offsets_of, spread_ranges
from ..kernels.jit import bare_kernel, helper
from ..tokenizers.shards import shard_tokens

# A longer run of tokens is text without spaces, not a word. It may be cut or masked anywhere.
MAX_WORD_TOKENS = 32
FRAME_TOKENS = 2  # [CLS] and [SEP]


class Segments(NamedTuple):
    """The ranges of shards that make up examples. Example i has those from `offsets[i]` on."""

    offsets: np.ndarray
    shard: np.ndarray
    start: np.ndarray
    end: np.ndarray
    document_end: np.ndarray

    @classmethod
    def find(cls, shards: Sequence[Part], stream: str, examples: np.ndarray) -> "Segments":
        """Looks up examples by their numbers, which count through all shards of a stream."""
        counts = np.array([shard.counters[stream] for shard in shards])
        shard_of_example, index_in_shard = find_groups(examples, counts)
        used_shards = np.unique(shard_of_example).tolist()

        first_passages = np.zeros(len(examples), np.int64)
        passage_counts = np.zeros(len(examples), np.int64)
        for shard in used_shards:
            in_shard = shard_of_example == shard
            local = index_in_shard[in_shard]
            firsts = numbers(shards[shard].table(f"firsts-{stream}"), "start")
            first_passages[in_shard] = firsts[local]
            passage_counts[in_shard] = firsts[local + 1] - firsts[local]

        owners, passages = spread_ranges(first_passages, first_passages + passage_counts)
        shard_of_segment = shard_of_example[owners].astype(np.int32)
        bounds = np.empty((3, len(passages)), np.int64)
        for shard in used_shards:
            in_shard = shard_of_segment == shard
            table = shards[shard].table(f"passages-{stream}")
            for field, name in enumerate(table.column_names):
                bounds[field, in_shard] = numbers(table, name)[passages[in_shard]]
        return cls(offsets_of(passage_counts), shard_of_segment, *bounds)


class Passages(NamedTuple):
    """Each example's segments laid end to end. All fields but `lengths` are [example, length]."""

    lengths: np.ndarray
    tokens: np.ndarray
    word_starts: np.ndarray
    segment_starts: np.ndarray

    @classmethod
    def read(cls, shards: Sequence[Part], segments: Segments, length: int) -> "Passages":
        offsets = segments.offsets
        example_count = len(offsets) - 1
        tokens_before = offsets_of(segments.end - segments.start)
        rows = np.arange(example_count).repeat(np.diff(offsets))
        # These are flat indices into [example, length], one for each segment.
        destinations = rows * length + tokens_before[:-1] - tokens_before[offsets[rows]]

        tokens = np.zeros((example_count, length), np.uint32)
        word_starts = np.zeros(tokens.shape, np.bool_)
        for shard in np.unique(segments.shard).tolist():
            table = shards[shard].table("shard")
            in_shard = segments.shard == shard
            _copy_segments(
                shard_tokens(table),
                np.frombuffer(column(table, "word_starts").values.buffers()[1], np.uint8),
                segments.start[in_shard],
                segments.end[in_shard],
                destinations[in_shard],
                tokens.ravel(),
                word_starts.ravel(),
            )
        segment_starts = np.zeros(tokens.shape, np.bool_)
        segment_starts.ravel()[destinations] = True
        word_starts.ravel()[destinations] = True
        return cls(np.diff(tokens_before[offsets]), tokens, word_starts, segment_starts)


def cut_passages(
    word_starts: Ragged, selected: np.ndarray, length: int, packed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Covers the selected documents with passages, which end between words where they can.

    Returns the start, end and document end of the passages as [3, passage], and the offsets of the
    examples among them. `packed` fills an example with more passages, each in a frame of its own.
    """
    max_passages = 2 * len(selected) + 2 * len(word_starts.values) // length
    bounds = np.empty((3, max_passages), np.int64)
    offsets = np.empty(max_passages + 1, np.int64)
    examples = _cut_passages(word_starts.frozen(), selected, length, packed, bounds, offsets)
    return bounds[:, : offsets[examples]], offsets[: examples + 1]


@helper
def word_at(word_starts: np.ndarray, row: int, length: int, token: int) -> tuple[int, int]:
    """The start and end of the word around a token, or of the token alone if that is too long."""
    start, end = token, token + 1
    while start > 0 and not word_starts[row, start] and end - start <= MAX_WORD_TOKENS:
        start -= 1
    while end < length and not word_starts[row, end] and end - start <= MAX_WORD_TOKENS:
        end += 1
    if end - start > MAX_WORD_TOKENS:
        return token, token + 1
    return start, end


@bare_kernel
def _cut_passages(
    word_starts: Ragged,
    selected: np.ndarray,
    length: int,
    packed: bool,
    bounds: np.ndarray,
    offsets: np.ndarray,
) -> int:
    passages = examples = 0
    room = 0  # the tokens that the current example still has room for
    for document in range(len(selected)):
        start, document_end = word_starts.offsets[document], word_starts.offsets[document + 1]
        while selected[document] and start < document_end:
            opens_example = room < 1
            if opens_example:
                offsets[examples] = passages
                examples += 1
                room = length
            end = min(start + room, document_end)
            if end < document_end:
                max_retreat = min(MAX_WORD_TOKENS, room // 2 if opens_example else room)
                for retreat in range(max_retreat + 1):
                    if word_starts.values[end - retreat]:
                        end -= retreat
                        break
            if packed and end == document_end:
                room -= end - start + FRAME_TOKENS
            else:
                room = 0
            if end > start:
                bounds[0, passages] = start
                bounds[1, passages] = end
                bounds[2, passages] = document_end
                passages += 1
                start = end
    offsets[examples] = passages
    return examples


@bare_kernel
def _copy_segments(
    shard: np.ndarray,
    word_start_bits: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    destinations: np.ndarray,
    tokens: np.ndarray,
    word_starts: np.ndarray,
) -> None:
    for segment in range(len(starts)):
        for step in range(ends[segment] - starts[segment]):
            source = np.uint64(starts[segment] + step)
            target = np.uint64(destinations[segment] + step)
            tokens[target] = shard[source]
            byte = word_start_bits[source >> np.uint64(3)]
            word_starts[target] = byte >> (source & np.uint64(7)) & np.uint64(1)
