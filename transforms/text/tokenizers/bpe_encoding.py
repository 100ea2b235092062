"""Applies BPE merges to pieces of text.

A tree of minima finds each next merge, so a piece of n bytes takes time n log n, and not n².
"""

import numpy as np

from ..kernels.arrays import Ragged, read_only
from ..kernels.jit import bare_kernel, helper

_NO_MERGE = np.iinfo(np.int64).max
# These are the columns of the merge table, which is a hash table with open addressing.
_LEFT, _RIGHT, _MERGED = range(3)


def encode_pieces(pieces: Ragged, merges: np.ndarray, first_byte: int) -> Ragged:
    """`merges` is [merge, 2]. Byte 0 has the id `first_byte`, and the merges follow the bytes."""
    first_merge = first_byte + 256
    slots = 4
    while slots < 3 * (first_merge + len(merges)):
        slots *= 2
    table = np.zeros((slots, 3), np.int32)
    _fill_table(read_only(np.ascontiguousarray(merges, np.int32)), first_merge, table)

    longest = pieces.lengths.max(initial=0)
    tokens, previous, following = np.empty((3, longest + 1), np.int32)
    tree = np.empty(2 * longest, np.int64)
    offsets = np.zeros(len(pieces.offsets), np.int64)
    ids = np.empty(len(pieces.values), np.uint32)
    _encode(pieces, first_byte, table, tokens, previous, following, tree, offsets, ids)
    return Ragged(offsets, ids[: offsets[-1]])


@helper
def _find_slot(table: np.ndarray, left: int, right: int) -> int:
    """The slot that holds this pair, or else the free slot where it belongs."""
    slot_mask = len(table) - 1
    slot = ((left * 0x9E3779B1 + right) * 0x85EBCA6B >> 16) & slot_mask
    while table[slot, _MERGED] and (table[slot, _LEFT] != left or table[slot, _RIGHT] != right):
        slot = (slot + 1) & slot_mask
    return slot


@bare_kernel
def _fill_table(merges: np.ndarray, first_merge: int, table: np.ndarray) -> None:
    for merge in range(len(merges)):
        left, right = merges[merge, 0], merges[merge, 1]
        slot = _find_slot(table, left, right)
        table[slot, _LEFT] = left
        table[slot, _RIGHT] = right
        table[slot, _MERGED] = first_merge + merge


@helper
def _priority(table: np.ndarray, left: int, right: int, position: int) -> int:
    """Orders the merges of a piece: the earliest learned comes first, and then the leftmost."""
    merged = table[_find_slot(table, left, right), _MERGED]
    return int(np.int64(merged) << 32 | position) if merged else _NO_MERGE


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
    first_byte: int,
    table: np.ndarray,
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
    for piece in range(len(offsets) - 1):
        start = pieces.offsets[piece]
        length = pieces.offsets[piece + 1] - start
        for at in range(length):
            tokens[at] = first_byte + pieces.values[start + at]
            previous[at] = at - 1
            following[at] = at + 1
        for at in range(length - 1):
            tree[length + at] = _priority(table, tokens[at], tokens[at + 1], at)
        tree[2 * length - 1] = _NO_MERGE
        for node in range(length - 1, 0, -1):
            tree[node] = min(tree[2 * node], tree[2 * node + 1])

        while tree[1] != _NO_MERGE:
            at = tree[1] & 0xFFFFFFFF
            tokens[at] = tree[1] >> 32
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
