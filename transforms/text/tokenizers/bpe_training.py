"""Learns BPE merges from the counts of distinct pieces (Sennrich et al. 2016).

Each pair has a list of the positions where it occurs, so a merge costs only its own occurrences.
All occurrences of a pair arise in the merge that makes its newer token, so its list never grows.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Ragged, read_only
from ..kernels.jit import bare_kernel, helper, prefetch
from .bpe import FIRST_BYTE, FIRST_MERGE

NONE = -1
_BYTE_PAIRS = FIRST_MERGE**2  # Pairs of bytes have fixed ids below this, and others follow.
_PREFETCH_DISTANCE = 12
# Most pairs are too rare ever to be merged, so the heap holds only those that reach a minimum
# count. When none is left, the minimum is divided by this.
_MINIMUM_DIVISOR = 16

# The tokens of a piece form a linked list, with a node at each token's first byte. `weight` is the
# piece's count, and `pair` is the id of the pair that the token forms with the next one.
_NODE = np.dtype(
    [("weight", "i8"), ("token", "i4"), ("previous", "i4"), ("next", "i4"), ("pair", "i4")]
)
# `start` and `end` are the pair's range in the array of all pairs' positions.
_PAIR = np.dtype([("count", "i8"), ("left", "i4"), ("right", "i4"), ("start", "i4"), ("end", "i4")])
_OCCURRENCE = np.dtype([("node", "i4"), ("pair", "i4")])
_HEAP_ENTRY = np.dtype([("count", "i8"), ("left", "i4"), ("right", "i4"), ("pair", "i8")])


class _TokenBytes(NamedTuple):
    """Token i is the `size[i]` bytes of `text` from `start[i]`."""

    text: np.ndarray  # all 256 bytes, and then the pieces
    start: np.ndarray
    size: np.ndarray


def learn_merges(pieces: Ragged, counts: np.ndarray, max_merges: int) -> np.ndarray:
    """Returns token ids as [merge, 2]. Of equally common pairs, the first in byte order wins.

    Three occurrences a byte are numbered in 32 bits, which is the limit of `tokenizer.sample`.
    """
    size = len(pieces.values)
    max_merges = min(max_merges, size)
    max_tokens = FIRST_MERGE + max_merges
    token_bytes = _TokenBytes(
        text=np.concatenate([np.arange(256, dtype=np.uint8), pieces.values]),
        start=np.arange(max_tokens) - FIRST_BYTE,
        size=np.ones(max_tokens, np.int64),
    )
    # Each of the at most `size` joins makes two new pairs. Unused pages cost no memory.
    pairs = np.zeros(_BYTE_PAIRS + 2 * size, _PAIR)
    heap = np.zeros(len(pairs), _HEAP_ENTRY)
    positions = np.empty(3 * size, np.int32)
    found = np.empty(size, _OCCURRENCE)  # those of the newest pairs, until they are listed
    # Every new pair holds the newest token, so its other token and side find it with no hashing.
    newest_pairs = np.zeros((2, max_tokens), np.int64)
    merges = np.empty((max_merges, 2), np.int32)
    nodes = np.empty(size, _NODE)
    _link_bytes(pieces.frozen(), read_only(counts), nodes)
    learned = _learn(nodes, pairs, positions, found, heap, newest_pairs, token_bytes, merges)
    return merges[:learned]


@bare_kernel
def _link_bytes(pieces: Ragged, counts: np.ndarray, nodes: np.ndarray) -> None:
    offsets, data = pieces
    for piece in range(len(counts)):
        start, end = offsets[piece], offsets[piece + 1]
        for at in range(start, end):
            node = nodes[at]
            node["weight"] = counts[piece]
            node["token"] = data[at] + FIRST_BYTE
            node["previous"] = at - 1 if at > start else NONE
            node["next"] = at + 1 if at + 1 < end else NONE
            node["pair"] = NONE


@helper
def _add_occurrence(
    nodes: np.ndarray, pairs: np.ndarray, occurrence: np.ndarray, at: int, pair: int
) -> None:
    """Until the pair is listed, its `end` counts its occurrences."""
    node = nodes[at]
    record = pairs[pair]
    record["left"] = node["token"]
    record["right"] = nodes[node["next"]]["token"]
    record["end"] += 1
    record["count"] += node["weight"]
    node["pair"] = occurrence["pair"] = pair
    occurrence["node"] = at


@helper
def _list_positions(
    found: np.ndarray, pairs: np.ndarray, first_pair: int, positions: np.ndarray, listed: int
) -> int:
    """Sorts `found` by pair, into the positions after those `listed`, and returns their new number.

    The sort is stable, so each list runs from left to right, as merging must.
    """
    for pair in range(first_pair, len(pairs)):
        size = pairs[pair]["end"]
        pairs[pair]["start"] = pairs[pair]["end"] = listed
        listed += size
    for occurrence in found:
        record = pairs[occurrence["pair"]]
        positions[record["end"]] = occurrence["node"]
        record["end"] += 1
    return listed


@bare_kernel
def _learn(
    nodes: np.ndarray,
    pairs: np.ndarray,
    positions: np.ndarray,
    found: np.ndarray,
    heap: np.ndarray,
    newest_pairs: np.ndarray,
    token_bytes: _TokenBytes,
    merges: np.ndarray,
) -> int:
    """Fills `merges`, and returns how many there are."""
    found_count = 0
    minimum = 1
    for at in range(len(nodes)):
        if nodes[at]["next"] != NONE:
            pair = nodes[at]["token"] * FIRST_MERGE + nodes[at + 1]["token"]
            _add_occurrence(nodes, pairs, found[found_count], at, pair)
            found_count += 1
            minimum = max(minimum, pairs[pair]["count"])

    first_new_pair = 0
    pair_count = _BYTE_PAIRS
    listed = heap_size = 0
    for merge in range(len(merges)):
        listed = _list_positions(
            found[:found_count], pairs[:pair_count], first_new_pair, positions, listed
        )
        found_count = 0
        while True:
            for pair in range(first_new_pair, pair_count):
                heap_size = _push(heap, heap_size, pairs, pair, minimum, token_bytes)
            best, heap_size = _pop_commonest(heap, heap_size, pairs, minimum, token_bytes)
            if best != NONE or minimum == 1:
                break
            minimum = max(1, minimum // _MINIMUM_DIVISOR)
            first_new_pair = 0
        first_new_pair = pair_count
        if best == NONE:
            return merge
        left, right = pairs[best]["left"], pairs[best]["right"]
        merges[merge, 0] = left
        merges[merge, 1] = right
        token = FIRST_MERGE + merge
        token_bytes.size[token] = token_bytes.size[left] + token_bytes.size[right]

        for entry in range(pairs[best]["start"], pairs[best]["end"]):
            prefetch(nodes, positions[min(entry + _PREFETCH_DISTANCE, listed - 1)])
            at = np.int64(positions[entry])
            node = nodes[at]
            if node["pair"] != best:  # An earlier join has consumed one of its tokens.
                continue
            before = np.int64(node["previous"])
            second = np.int64(node["next"])
            after = np.int64(nodes[second]["next"])
            for broken in (before, at, second):
                if broken != NONE and nodes[broken]["pair"] != NONE:
                    pairs[nodes[broken]["pair"]]["count"] -= node["weight"]
                    nodes[broken]["pair"] = NONE

            node["token"] = token
            node["next"] = after
            token_bytes.start[token] = 256 + at
            if after != NONE:
                nodes[after]["previous"] = at

            for side, pair_start, neighbour in ((0, before, before), (1, at, after)):
                if neighbour != NONE:
                    other_token = nodes[neighbour]["token"]
                    if newest_pairs[side, other_token] < first_new_pair:
                        newest_pairs[side, other_token] = pair_count
                        pair_count += 1
                    pair = newest_pairs[side, other_token]
                    _add_occurrence(nodes, pairs, found[found_count], pair_start, pair)
                    found_count += 1
    return len(merges)


@helper
def _precedes(a: np.ndarray, b: np.ndarray, token_bytes: _TokenBytes) -> bool:
    """Whether pair `a` is commoner than `b`, or as common and earlier in byte order."""
    if a["count"] != b["count"]:
        return bool(a["count"] > b["count"])
    if a["left"] != b["left"]:
        first, second = a["left"], b["left"]
    else:
        first, second = a["right"], b["right"]
    text, start, size = token_bytes
    for at in range(min(size[first], size[second])):
        if text[start[first] + at] != text[start[second] + at]:
            return bool(text[start[first] + at] < text[start[second] + at])
    return bool(size[first] < size[second])


@helper
def _push(
    heap: np.ndarray,
    size: int,
    pairs: np.ndarray,
    pair: int,
    minimum: int,
    token_bytes: _TokenBytes,
) -> int:
    """Returns the binary heap's new size. numba's `heapq` could not break ties by spelling."""
    record = pairs[pair]
    if record["count"] < minimum:
        return size
    index = size
    while index and _precedes(record, heap[(index - 1) // 2], token_bytes):
        heap[index] = heap[(index - 1) // 2]
        index = (index - 1) // 2
    entry = heap[index]
    entry["count"] = record["count"]
    entry["left"] = record["left"]
    entry["right"] = record["right"]
    entry["pair"] = pair
    return size + 1


@helper
def _pop_commonest(
    heap: np.ndarray, size: int, pairs: np.ndarray, minimum: int, token_bytes: _TokenBytes
) -> tuple[int, int]:
    """Returns the pair and the heap's new size.

    A queued pair's count can only fall, so an entry that is out of date is just pushed again.
    """
    while size:
        pair = heap[0]["pair"]
        queued_count = heap[0]["count"]
        size -= 1
        index = 0
        while 2 * index + 1 < size:
            child = 2 * index + 1
            if child + 1 < size and _precedes(heap[child + 1], heap[child], token_bytes):
                child += 1
            if not _precedes(heap[child], heap[size], token_bytes):
                break
            heap[index] = heap[child]
            index = child
        heap[index] = heap[size]
        if pairs[pair]["count"] == queued_count:
            return pair, size
        size = _push(heap, size, pairs, pair, minimum, token_bytes)
    return NONE, 0
