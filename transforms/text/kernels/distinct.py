"""Numbers distinct strings with a hash table. On words, Arrow's own takes twice as long."""

import secrets

import numpy as np
import pyarrow as pa

from .arrays import Ragged, padded
from .jit import inlined, kernel, load_word, prefetch
from .random import mix

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_AHEAD = 16
# Most strings fit in `head`, and then need no other comparison. A size of 0 marks a free slot.
_SLOT = np.dtype([("head", "u8"), ("size", "u4"), ("id", "u4")])


def number_distinct(strings: Ragged) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings in order of appearance, and each string's id. None may be empty."""
    strings = Ragged(strings.offsets, padded(strings.values)).frozen()
    distinct = Ragged(np.zeros(len(strings.offsets), np.int64), np.empty_like(strings.values))
    # Ids do not depend on the salt, which keeps a text from being made to collide.
    ids = _hash_all(strings, np.uint64(secrets.randbits(64)))
    hashes, table = np.empty_like(ids), np.zeros(1 << 10, _SLOT)
    done = count = 0
    while True:
        done, count = _number(strings, ids, done, table, distinct, hashes, count)
        if done == len(ids):
            return Ragged(distinct.offsets[: count + 1], distinct.values).as_strings(), ids
        table, full = np.zeros(4 * len(table), _SLOT), table
        _move(full, table, hashes)


def hash_strings(strings: Ragged) -> np.ndarray:
    """32 bits that are the same in every run."""
    return _hash_all(Ragged(strings.offsets, padded(strings.values)).frozen(), np.uint64(0))


def long_hashes(strings: Ragged) -> np.ndarray:
    """64 bits, which can stand for a string among many millions."""
    return _hash_fully(Ragged(strings.offsets, padded(strings.values)).frozen())


@kernel
def _hash_fully(strings: Ragged) -> np.ndarray:
    offsets, data = strings
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for number in range(len(hashes)):
        start, end = offsets[number], offsets[number + 1]
        hashes[number] = mix(0, end - start)
        for at in range(start, end, 8):
            hashes[number] = mix(hashes[number] ^ _head(data, at, end - at), 0)
    return hashes


@inlined
def _head(data: np.ndarray, start: int, size: int) -> np.uint64:
    """The first eight bytes, or all if there are fewer."""
    return load_word(data, start) << np.uint64(64 - 8 * min(size, 8))


@kernel
def _hash_all(strings: Ragged, salt: np.uint64) -> np.ndarray:
    offsets, data = strings
    hashes = np.empty(len(offsets) - 1, np.uint32)
    for number in range(len(hashes)):
        start, size = offsets[number], offsets[number + 1] - offsets[number]
        value = (_head(data, start, size) ^ salt) * _ODD
        at = 8
        while at + 8 < size:
            value, at = (value ^ value >> _HALF ^ load_word(data, start + at)) * _ODD, at + 8
        tail = _head(data, start + max(0, size - 8), size)
        hashes[number] = (value ^ value >> _HALF ^ tail) * _ODD >> _HALF
    return hashes


@kernel
def _number(
    strings: Ragged,
    ids: np.ndarray,
    done: int,
    table: np.ndarray,
    distinct: Ragged,
    hashes: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Turns the hashes in `ids` into ids, until the table is half full."""
    (starts, data), (offsets, values), last = strings, distinct, len(table) - 1
    while done < len(ids) and 2 * count < last:
        prefetch(table, ids[min(done + _AHEAD, len(ids) - 1)] & last)
        start, size, place = starts[done], starts[done + 1] - starts[done], ids[done] & last
        head = _head(data, start, size)
        while True:
            slot = table[np.uint64(place)]
            if slot["head"] == head and slot["size"] == size:
                at = 8
                while at < size:
                    known = _head(values, offsets[slot["id"]] + at, size - at)
                    if known != _head(data, start + at, size - at):
                        break
                    at += 8
                if at >= size:
                    break
            elif slot["size"] == 0:
                slot["head"], slot["size"], slot["id"], hashes[count] = head, size, count, ids[done]
                for at in range(size):
                    values[offsets[count] + at] = data[start + at]
                offsets[count + 1] = offsets[count] + size
                count += 1
                break
            place = place + 1 & last
        ids[done] = slot["id"]
        done += 1
    return done, count


@kernel
def _move(full: np.ndarray, table: np.ndarray, hashes: np.ndarray) -> None:
    for slot in full:
        if slot["size"]:
            place = np.int64(hashes[slot["id"]])
            while table[place & len(table) - 1]["size"]:
                place += 1
            table[place & len(table) - 1] = slot
