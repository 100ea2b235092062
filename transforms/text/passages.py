"""Cuts documents into passages of an example's length, and fetches them by number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...schemas.artifacts import Part
from .arrays import Ragged, column, numbers, offsets_of
from .jit import kernel
from .shards import shard_tokens

# A longer run of tokens is text without spaces, not a word. It may be cut or masked anywhere.
LONGEST_WORD = 32


class Passages(NamedTuple):
    """Passages side by side, padded to one length."""

    places: list[np.ndarray]  # shard, token_start, token_end
    lengths: np.ndarray
    tokens: np.ndarray  # [passage, length]
    word_starts: np.ndarray  # [passage, length]

    @classmethod
    def read(
        cls, shards: Sequence[Part], split: str, wanted: np.ndarray, length: int
    ) -> "Passages":
        """A split's passages are numbered through all shards."""
        first = offsets_of(np.array([shard.counters[split] for shard in shards]))
        homes = (np.searchsorted(first, wanted, "right") - 1).astype(np.int32)
        starts, ends = np.empty((2, len(wanted)), np.int64)
        tokens = np.zeros((len(wanted), length), np.uint32)
        word_starts = np.zeros(tokens.shape, np.bool_)
        for home in np.unique(homes).tolist():
            rows = np.flatnonzero(homes == home)
            bounds, shard = shards[home].table(f"passages-{split}"), shards[home].table("shard")
            starts[rows] = numbers(bounds, "token_start")[wanted[rows] - first[home]]
            ends[rows] = numbers(bounds, "token_end")[wanted[rows] - first[home]]
            bits = np.frombuffer(column(shard, "word_starts").values.buffers()[1], np.uint8)
            _fetch(shard_tokens(shard), bits, rows, starts, ends, tokens, word_starts)
        return cls([homes, starts, ends], ends - starts, tokens, word_starts)


def cut_passages(
    word_starts: Ragged, wanted: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Starts and ends that cover the wanted documents. A passage ends with a word where it can."""
    starts, ends = np.empty((2, len(wanted) + 2 * len(word_starts.values) // length), np.int64)
    count = _cut(word_starts, wanted, length, starts, ends)
    return starts[:count], ends[:count]


@kernel
def _cut(
    word_starts: Ragged, wanted: np.ndarray, length: int, starts: np.ndarray, ends: np.ndarray
) -> int:
    count = 0
    for document in range(len(wanted)):
        at, last = word_starts.offsets[document], word_starts.offsets[document + 1]
        while wanted[document] and at < last:
            end = min(at + length, last)
            if end < last:
                for back in range(min(LONGEST_WORD, length // 2) + 1):
                    if word_starts.values[end - back]:
                        end -= back
                        break
            starts[count], ends[count] = at, end
            at, count = end, count + 1
    return count


@kernel
def _fetch(
    shard: np.ndarray,
    bits: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    tokens: np.ndarray,
    word_starts: np.ndarray,
) -> None:
    for row in rows:
        for place in range(ends[row] - starts[row]):
            at = np.uint64(starts[row] + place)
            tokens[row, place] = shard[at]
            word_starts[row, place] = bits[at >> np.uint64(3)] >> (at & np.uint64(7)) & np.uint64(1)
