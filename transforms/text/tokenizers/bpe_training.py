"""Learns BPE merges from the counts of distinct pieces (Sennrich et al. 2016).

Each pair has a list of the places where it occurs, so a merge costs only its own occurrences.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import inlined, kernel
from .bpe import FIRST_BYTE, FIRST_MERGE

NONE = -1

# A place is the first byte of a token, and `pair` is what it forms with the next token.
_PLACE = np.dtype(
    [("weight", "i8"), ("token", "i4"), ("before", "i4"), ("after", "i4"), ("pair", "i4")]
)
_PAIR = np.dtype(
    [("count", "i8"), ("left", "i4"), ("right", "i4"), ("first", "i4"), ("last", "i4")]
)
_OCCURRENCE = np.dtype([("place", "i4"), ("next", "i4")])
_QUEUED = np.dtype([("count", "i8"), ("left", "i4"), ("right", "i4"), ("pair", "i8")])


class _Spelling(NamedTuple):
    """A token is `size` bytes of `text` from `start`."""

    text: np.ndarray
    start: np.ndarray
    size: np.ndarray


def learn_merges(pieces: Ragged, counts: np.ndarray, most: int) -> np.ndarray:
    """[merge, 2] token ids. Of equally common pairs, the first in byte order wins.

    Three occurrences a byte are numbered in 32 bits, which is the limit of `tokenizer.sample`.
    """
    size = len(pieces.values)
    most = min(most, size)
    places = np.empty(size, _PLACE)
    places["weight"] = np.repeat(counts, pieces.lengths)
    places["token"] = pieces.values.astype(np.int32) + FIRST_BYTE
    places["before"], places["after"] = np.arange(-1, size - 1), np.arange(1, size + 1)
    places["before"][pieces.offsets[:-1]] = places["after"][pieces.offsets[1:] - 1] = NONE
    places["pair"] = NONE
    spelling = _Spelling(
        np.concatenate([np.arange(256, dtype=np.uint8), pieces.values]),
        np.arange(FIRST_MERGE + most) - FIRST_BYTE,
        np.ones(FIRST_MERGE + most, np.int64),
    )
    # Each of the at most `size` joins makes two new pairs. Unused pages cost no memory.
    pairs, queue = (np.zeros(FIRST_MERGE**2 + 2 * size, kind) for kind in (_PAIR, _QUEUED))
    merges = np.empty((most, 2), np.int32)
    occurrences = np.empty(3 * size + 1, _OCCURRENCE)
    return merges[: _learn(places, pairs, occurrences, queue, spelling, merges)]


@inlined
def _note(
    places: np.ndarray, pairs: np.ndarray, occurrences: np.ndarray, at: int, pair: int, entry: int
) -> None:
    """Makes `entry` the pair's last occurrence. Lists thus run left to right, as merging must."""
    place, record = places[at], pairs[pair]
    if record["first"] == 0:
        record["first"] = entry
        record["left"], record["right"] = place["token"], places[place["after"]]["token"]
    else:
        occurrences[record["last"]]["next"] = entry
    occurrences[entry]["place"], occurrences[entry]["next"] = at, 0
    record["last"], place["pair"] = entry, pair
    record["count"] += place["weight"]


@kernel
def _learn(
    places: np.ndarray,
    pairs: np.ndarray,
    occurrences: np.ndarray,
    queue: np.ndarray,
    spelling: _Spelling,
    merges: np.ndarray,
) -> int:
    entries = 0
    for at in range(len(places)):
        if places[at]["after"] != NONE:
            entries += 1
            pair = places[at]["token"] * FIRST_MERGE + places[at + 1]["token"]
            _note(places, pairs, occurrences, at, pair, entries)
    # Every new pair holds the newest token, so its other token and side find it with no hashing.
    newest = np.zeros((2, len(spelling.size)), np.int64)
    first_new, known, queued = 0, FIRST_MERGE**2, 0
    for merge in range(len(merges)):
        for pair in range(first_new, known):
            queued = _push(queue, queued, pairs, pair, spelling)
        best, queued = _pop_commonest(queue, queued, pairs, spelling)
        if best == NONE:
            return merge
        left, right = pairs[best]["left"], pairs[best]["right"]
        merges[merge, 0], merges[merge, 1] = left, right
        token, first_new, entry = FIRST_MERGE + merge, known, pairs[best]["first"]
        spelling.size[token] = spelling.size[left] + spelling.size[right]
        while entry:
            at, entry = occurrences[entry]["place"], occurrences[entry]["next"]
            place = places[at]
            if place["pair"] != best:
                continue
            before, second = place["before"], place["after"]
            for old in (before, at, second):
                if old != NONE and places[old]["pair"] != NONE:
                    pairs[places[old]["pair"]]["count"] -= place["weight"]
                    places[old]["pair"] = NONE
            after = places[second]["after"]
            place["token"], place["after"], spelling.start[token] = token, after, 256 + at
            if after != NONE:
                places[after]["before"] = at
            for side, start, other in ((0, before, before), (1, at, after)):
                if other != NONE:
                    if newest[side, places[other]["token"]] < first_new:
                        newest[side, places[other]["token"]], known = known, known + 1
                    entries += 1
                    pair = newest[side, places[other]["token"]]
                    _note(places, pairs, occurrences, start, pair, entries)
    return len(merges)


@kernel
def _compare(a: int, b: int, spelling: _Spelling) -> int:
    text, start, size = spelling
    for at in range(min(size[a], size[b])):
        if text[start[a] + at] != text[start[b] + at]:
            return -1 if text[start[a] + at] < text[start[b] + at] else 1
    return size[a] - size[b]


@inlined
def _precedes(a: np.ndarray, b: np.ndarray, spelling: _Spelling) -> bool:
    if a["count"] != b["count"]:
        return bool(a["count"] > b["count"])
    if a["left"] != b["left"]:
        return _compare(a["left"], b["left"], spelling) < 0
    return _compare(a["right"], b["right"], spelling) < 0


@kernel
def _push(queue: np.ndarray, size: int, pairs: np.ndarray, pair: int, spelling: _Spelling) -> int:
    """`queue` is a binary heap. numba's `heapq` cannot break ties by spelling."""
    new = pairs[pair]
    if new["count"] == 0:
        return size
    node = size
    while node and _precedes(new, queue[(node - 1) // 2], spelling):
        queue[node] = queue[(node - 1) // 2]
        node = (node - 1) // 2
    slot = queue[node]
    slot["count"], slot["left"], slot["right"] = new["count"], new["left"], new["right"]
    slot["pair"] = pair
    return size + 1


@kernel
def _pop_commonest(
    queue: np.ndarray, size: int, pairs: np.ndarray, spelling: _Spelling
) -> tuple[int, int]:
    """A queued pair's count can only fall, so one that is out of date is just queued again."""
    while size:
        pair, count, size, node = queue[0]["pair"], queue[0]["count"], size - 1, 0
        while 2 * node + 1 < size:
            child = 2 * node + 1
            if child + 1 < size and _precedes(queue[child + 1], queue[child], spelling):
                child += 1
            if not _precedes(queue[child], queue[size], spelling):
                break
            queue[node] = queue[child]
            node = child
        queue[node] = queue[size]
        if pairs[pair]["count"] == count:
            return pair, size
        size = _push(queue, size, pairs, pair, spelling)
    return NONE, 0
