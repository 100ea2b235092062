"""Cuts documents into passages of an example's length, and fetches them by number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, numbers, offsets_of
from ..kernels.jit import inlined, kernel
from ..tokenizers.shards import shard_tokens

# A longer run of tokens is text without spaces, not a word. It may be cut or masked anywhere.
LONGEST_WORD = 32
FRAME_TOKENS = 2  # [CLS] and [SEP]


class Segments(NamedTuple):
    """Where examples lie in the shards. Example i has those from `offsets[i]` to the next."""

    offsets: np.ndarray
    shard: np.ndarray
    start: np.ndarray
    end: np.ndarray
    document_end: np.ndarray

    @classmethod
    def find(cls, shards: Sequence[Part], stream: str, wanted: np.ndarray) -> "Segments":
        """A stream's examples are numbered through all shards."""
        before = offsets_of(np.array([shard.counters[stream] for shard in shards]))
        homes = np.searchsorted(before, wanted, "right") - 1
        found, sizes = {}, np.zeros(len(wanted), np.int64)
        for home in np.unique(homes).tolist():
            rows = np.flatnonzero(homes == home)
            firsts = numbers(shards[home].table(f"firsts-{stream}"), "start")
            found[home] = firsts[wanted[rows] - before[home]]
            sizes[rows] = firsts[wanted[rows] - before[home] + 1] - found[home]
        offsets, shard = offsets_of(sizes), homes.repeat(sizes).astype(np.int32)
        within = np.arange(len(shard)) - offsets[:-1].repeat(sizes)
        bounds = np.empty((3, len(shard)), np.int64)
        for home, firsts in found.items():
            own, table = shard == home, shards[home].table(f"passages-{stream}")
            passages = firsts.repeat(sizes[homes == home]) + within[own]
            bounds[:, own] = [numbers(table, name)[passages] for name in table.column_names]
        return cls(offsets, shard, *bounds)


class Passages(NamedTuple):
    """Each example's segments end to end, padded to one length."""

    lengths: np.ndarray
    tokens: np.ndarray  # [example, length], as are the rest
    word_starts: np.ndarray
    segment_starts: np.ndarray

    @classmethod
    def read(cls, shards: Sequence[Part], segments: Segments, length: int) -> "Passages":
        offsets, shard, starts, ends, _ = segments
        before = offsets_of(ends - starts)
        rows = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
        places = rows * length + before[:-1] - before[offsets[rows]]
        tokens = np.zeros((len(offsets) - 1, length), np.uint32)
        word_starts, segment_starts = np.zeros((2, *tokens.shape), np.bool_)
        for home in np.unique(shard).tolist():
            table, own = shards[home].table("shard"), shard == home
            bits = np.frombuffer(column(table, "word_starts").values.buffers()[1], np.uint8)
            flat = tokens.ravel(), word_starts.ravel()
            _fetch(shard_tokens(table), bits, starts[own], ends[own], places[own], *flat)
        segment_starts.ravel()[places] = word_starts.ravel()[places] = True
        return cls(np.diff(before[offsets]), tokens, word_starts, segment_starts)


def cut_passages(
    word_starts: Ragged, wanted: np.ndarray, length: int, packed: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Passages that cover the wanted documents, and the first of each example, then their number.

    A passage is a start, an end, which is a word's where it can be, and its document's end.
    `packed` fills an example with further passages, each of which needs a frame of its own.
    """
    most = 2 * len(wanted) + 2 * len(word_starts.values) // length
    bounds, firsts = np.empty((3, most), np.int64), np.empty(most + 1, np.int64)
    examples = _cut(word_starts, wanted, length, packed, bounds, firsts)
    return bounds[:, : firsts[examples]], firsts[: examples + 1]


@inlined
def word_at(starts: np.ndarray, row: int, length: int, token: int) -> tuple[int, int]:
    start, end = token, token + 1
    while start > 0 and not starts[row, start] and end - start <= LONGEST_WORD:
        start -= 1
    while end < length and not starts[row, end] and end - start <= LONGEST_WORD:
        end += 1
    return (start, end) if end - start <= LONGEST_WORD else (token, token + 1)


@kernel
def _cut(
    word_starts: Ragged,
    wanted: np.ndarray,
    length: int,
    packed: bool,
    bounds: np.ndarray,
    firsts: np.ndarray,
) -> int:
    count = examples = room = 0
    for document in range(len(wanted)):
        at, last = word_starts.offsets[document], word_starts.offsets[document + 1]
        while wanted[document] and at < last:
            is_first = room < 1
            if is_first:
                firsts[examples], examples, room = count, examples + 1, length
            end = min(at + room, last)
            if end < last:
                for back in range(min(LONGEST_WORD, room // 2 if is_first else room) + 1):
                    if word_starts.values[end - back]:
                        end -= back
                        break
            room = room - (end - at) - FRAME_TOKENS if packed and end == last else 0
            if end > at:
                bounds[0, count], bounds[1, count], bounds[2, count] = at, end, last
                at, count = end, count + 1
    firsts[examples] = count
    return examples


@kernel
def _fetch(
    shard: np.ndarray,
    bits: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    places: np.ndarray,
    tokens: np.ndarray,
    word_starts: np.ndarray,
) -> None:
    for segment in range(len(starts)):
        for step in range(ends[segment] - starts[segment]):
            at, place = np.uint64(starts[segment] + step), np.uint64(places[segment] + step)
            tokens[place] = shard[at]
            word_starts[place] = bits[at >> np.uint64(3)] >> (at & np.uint64(7)) & np.uint64(1)
