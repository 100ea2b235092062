"""Encodes text with byte-level BPE merges.

A tree of minima finds each next merge, so a piece of n bytes takes time n log n, and not n².
"""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Ragged, offsets_of
from ..kernels.characters import characters_before
from ..kernels.distinct import number_distinct
from ..kernels.id_rows import expand
from ..kernels.jit import bare_kernel, helper
from .pair_table import pair_table, row_of
from .pretokenizer import cut_pieces

MAX_REMEMBERED_BYTES = 3 << 20  # about 350,000 pieces
_UTF8_BYTES = [*range(0xC0), *range(0xC2, 0xF5)]  # No valid text has any other.
_NO_MERGE = np.iinfo(np.int64).max


class Merges(NamedTuple):
    ranks: np.ndarray  # a table of the pairs of ids that merge
    results: np.ndarray  # the id that each rank's merge makes
    of_bytes: np.ndarray  # the id of each byte

    @classmethod
    def of(cls, merges: np.ndarray, of_bytes: np.ndarray) -> "Merges":
        """`merges` is [rank, (left, right, result)]."""
        results = merges[:, 2].astype(np.int32)
        return cls(pair_table(merges[:, :2]), results, of_bytes.astype(np.int32))


class ByteEncoder:
    """Remembers the pieces of its first texts, since most of them recur. Threads may share one."""

    def __init__(self, merges: Merges, sizes: np.ndarray):
        self.sizes = sizes  # of each token, in bytes
        self.has_every_byte = bool(merges.of_bytes[_UTF8_BYTES].min() >= 0)
        self._merges = merges
        no_rows = np.zeros(1, np.int64)
        pieces, ids = (Ragged(no_rows, np.zeros(0, dtype)) for dtype in (np.uint8, np.uint32))
        self._known = pieces, ids

    def encode(self, texts: Ragged) -> Ragged:
        """Special tokens in the text stay text: no merge makes one."""
        known, known_ids = self._known
        known_count = len(known.offsets) - 1
        pieces, offsets = cut_pieces(texts)
        distinct, rows = number_distinct(known.followed_by(pieces), at_least=known_count)
        new_ids = _encode_pieces(Ragged.of(distinct[known_count:]), self._merges)
        ids = known_ids.followed_by(new_ids)
        if len(Ragged.of(distinct).values) <= MAX_REMEMBERED_BYTES:
            self._known = Ragged.of(distinct), ids
        return expand(Ragged(offsets, rows[known_count:]), ids)

    def spans(self, texts: Ragged, encoded: Ragged) -> np.ndarray:
        """Each token's span of characters in its text, as [token, 2]."""
        byte_offsets = offsets_of(self.sizes[encoded.values])
        characters = characters_before(texts)
        text_starts = characters[texts.offsets[:-1]].repeat(encoded.lengths)
        # A token may start in the middle of a character, and then starts at that character.
        starts = characters[byte_offsets[:-1] + 1] - 1
        return np.stack([starts - text_starts, characters[byte_offsets[1:]] - text_starts], axis=1)


def _encode_pieces(pieces: Ragged, merges: Merges) -> Ragged:
    longest = pieces.lengths.max(initial=0)
    tokens, previous, following = np.empty((3, longest + 1), np.int32)
    tree = np.empty(2 * longest, np.int64)
    offsets = np.zeros(len(pieces.offsets), np.int64)
    ids = np.empty(len(pieces.values), np.uint32)
    _encode(pieces, merges, tokens, previous, following, tree, offsets, ids)
    return Ragged(offsets, ids[: offsets[-1]])


@helper
def _priority(table: np.ndarray, left: int, right: int, position: int) -> int:
    """Orders the merges of a piece: the earliest learned comes first, and then the leftmost."""
    rank = row_of(table, left, right)
    return int(np.int64(rank) << 32 | position) if rank >= 0 else _NO_MERGE


@helper
def _set_leaf(tree: np.ndarray, node: int, priority: int) -> None:
    tree[node] = priority
    while node > 1:
        priority = min(priority, tree[node ^ 1])
        node >>= 1
        tree[node] = priority


@bare_kernel
def _encode(
    pieces: Ragged,
    merges: Merges,
    tokens: np.ndarray,
    previous: np.ndarray,
    following: np.ndarray,
    tree: np.ndarray,
    offsets: np.ndarray,
    ids: np.ndarray,
) -> None:
    """A piece's tokens form a linked list, indexed by the position of each one's first byte.

    Leaf `length + position` of the tree has the priority of merging that token with the next.
    """
    table = merges.ranks
    for piece in range(len(offsets) - 1):
        start = pieces.offsets[piece]
        length = pieces.offsets[piece + 1] - start
        for at in range(length):
            tokens[at] = merges.of_bytes[pieces.values[start + at]]
            previous[at] = at - 1
            following[at] = at + 1
        for at in range(length - 1):
            tree[length + at] = _priority(table, tokens[at], tokens[at + 1], at)
        tree[2 * length - 1] = _NO_MERGE
        for node in range(length - 1, 0, -1):
            tree[node] = min(tree[2 * node], tree[2 * node + 1])

        while tree[1] != _NO_MERGE:
            at = tree[1] & 0xFFFFFFFF
            tokens[at] = merges.results[tree[1] >> 32]
            _set_leaf(tree, length + following[at], _NO_MERGE)
            left, right = np.int64(previous[at]), following[following[at]]
            following[at] = right
            previous[right] = at
            with_right = _NO_MERGE
            if right < length:
                with_right = _priority(table, tokens[at], tokens[right], at)
            _set_leaf(tree, length + at, with_right)
            if left >= 0:
                _set_leaf(tree, length + left, _priority(table, tokens[left], tokens[at], left))

        size = offsets[piece]
        at = 0
        while at < length:
            ids[size] = tokens[at]
            size += 1
            at = following[at]
        offsets[piece + 1] = size
