"""Numbers distinct strings with a hash table. On words, Arrow's own takes twice as long."""

import secrets

import numpy as np
import pyarrow as pa

from .arrays import Ragged, padded
from .jit import bare_kernel, helper, load_word, prefetch, store_word
from .random import mix

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF_BITS = np.uint64(32)
_PREFETCH_DISTANCE = 48
_MAX_INITIAL_SLOTS = 1 << 19  # enough for the distinct chunks of most partitions
# Nearly all strings fit in `head` and `tail`, and then need no other comparison. A size of 0 marks
# a free slot.
_SLOT = np.dtype([("head", "u8"), ("tail", "u8"), ("size", "u4"), ("id", "u4")])


def number_distinct(strings: Ragged, at_least: int = 0) -> tuple[pa.Array, np.ndarray]:
    """The distinct strings in order of appearance, and each string's id. No string may be empty.

    If `at_least` so many are known to be distinct, the table starts with room for them.
    """
    strings = _padded(strings)
    distinct = Ragged(np.zeros(len(strings.offsets), np.int64), np.empty_like(strings.values))
    # Ids do not depend on the salt, which keeps a text from being crafted to collide.
    ids = _salted_hashes(strings, salt=secrets.randbits(64))
    hash_by_id = np.empty_like(ids)
    slots = min(2 << len(ids).bit_length(), _MAX_INITIAL_SLOTS)
    table = np.zeros(max(slots, 2 << at_least.bit_length()), _SLOT)
    done = count = 0
    while True:
        done, count = _assign_ids(strings, ids, done, table, distinct, hash_by_id, count)
        if done == len(ids):
            return Ragged(distinct.offsets[: count + 1], distinct.values).as_strings(), ids
        larger = np.zeros(2 * len(table), _SLOT)
        _rehash(table, larger, hash_by_id)
        table = larger


def hash_strings(strings: Ragged) -> np.ndarray:
    """32-bit hashes that are the same in every run."""
    return _salted_hashes(_padded(strings), salt=0)


def long_hashes(strings: Ragged) -> np.ndarray:
    """64-bit hashes, which can stand for a string among many millions."""
    hashes = np.empty(len(strings.offsets) - 1, np.uint64)
    _hash_64(_padded(strings), hashes)
    return hashes


def _padded(strings: Ragged) -> Ragged:
    return Ragged(strings.offsets, padded(strings.values)).frozen()


def _salted_hashes(strings: Ragged, salt: int) -> np.ndarray:
    hashes = np.empty(len(strings.offsets) - 1, np.uint32)
    _hash_32(strings, np.uint64(salt), hashes)
    return hashes


@helper
def _head(data: np.ndarray, start: int, size: int) -> np.uint64:
    """The first eight bytes of a string as one number, or all its bytes if there are fewer."""
    return load_word(data, start) << np.uint64(64 - 8 * min(size, 8))


@helper
def _tail(data: np.ndarray, start: int, size: int) -> np.uint64:
    return _head(data, start + max(0, size - 8), size)


@bare_kernel
def _hash_64(strings: Ragged, hashes: np.ndarray) -> None:
    offsets, data = strings
    for row in range(len(hashes)):
        start, end = offsets[row], offsets[row + 1]
        value = mix(0, end - start)
        for at in range(start, end, 8):
            value = mix(value ^ _head(data, at, end - at), 0)
        hashes[row] = value


@bare_kernel
def _hash_32(strings: Ragged, salt: np.uint64, hashes: np.ndarray) -> None:
    offsets, data = strings
    for row in range(len(hashes)):
        start = offsets[row]
        size = offsets[row + 1] - start
        value = (_head(data, start, size) ^ salt) * _MULTIPLIER
        at = 8
        while at + 8 < size:
            value = (value ^ value >> _HALF_BITS ^ load_word(data, start + at)) * _MULTIPLIER
            at += 8
        tail = _tail(data, start, size)
        hashes[row] = (value ^ value >> _HALF_BITS ^ tail) * _MULTIPLIER >> _HALF_BITS


@bare_kernel
def _assign_ids(
    strings: Ragged,
    ids: np.ndarray,
    done: int,
    table: np.ndarray,
    distinct: Ragged,
    hash_by_id: np.ndarray,
    count: int,
) -> tuple[int, int]:
    """Overwrites the hashes in `ids` with ids, from `done` on, until the table is half full.

    Returns how many strings are done, and how many of those are distinct.
    """
    starts, data = strings
    distinct_offsets, distinct_data = distinct
    index_mask = len(table) - 1
    while done < len(ids) and 2 * count < index_mask:
        prefetch(table, ids[min(done + _PREFETCH_DISTANCE, len(ids) - 1)] & index_mask)
        start = starts[done]
        size = starts[done + 1] - start
        head = _head(data, start, size)
        tail = _tail(data, start, size)
        index = ids[done] & index_mask
        while True:
            slot = table[np.uint64(index)]
            if (slot["head"] == head) & (slot["tail"] == tail) & (slot["size"] == size):
                at = 8
                while at + 8 < size:
                    stored = load_word(distinct_data, distinct_offsets[slot["id"]] + at)
                    if stored != load_word(data, start + at):
                        break
                    at += 8
                if at + 8 >= size:
                    break
            elif slot["size"] == 0:
                slot["head"] = head
                slot["tail"] = tail
                slot["size"] = size
                slot["id"] = count
                hash_by_id[count] = ids[done]
                for at in range(0, size, 8):
                    word = load_word(data, start + at)
                    store_word(distinct_data, distinct_offsets[count] + at, word)
                distinct_offsets[count + 1] = distinct_offsets[count] + size
                count += 1
                break
            index = (index + 1) & index_mask
        ids[done] = slot["id"]
        done += 1
    return done, count


@bare_kernel
def _rehash(old_table: np.ndarray, table: np.ndarray, hash_by_id: np.ndarray) -> None:
    index_mask = len(table) - 1
    for slot in old_table:
        if slot["size"]:
            index = np.int64(hash_by_id[slot["id"]])
            while table[index & index_mask]["size"]:
                index += 1
            table[index & index_mask] = slot
