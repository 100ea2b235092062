"""Searches of sorted keys for kernels. They compile much faster than numba's `np.searchsorted`."""

import numpy as np

from .arrays import read_only
from .jit import bare_kernel, helper

_INTERPOLATIONS = 4


@helper
def lower_bound(keys: np.ndarray, key: int | np.uint64) -> int:
    """The index of the first of the sorted keys that is not below `key`."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@helper
def hash_lower_bound(keys: np.ndarray, key: np.uint64) -> int:
    """`lower_bound` for 64-bit hashes. They lie evenly, so a few guesses replace most halvings."""
    low, high = 0, len(keys)
    keys_per_unit = len(keys) / 2.0**64
    at = int(key * keys_per_unit)
    for _ in range(_INTERPOLATIONS):
        if low < high:
            at = min(max(at, low), high - 1)
            distance = (np.float64(key) - np.float64(keys[at])) * keys_per_unit
            # Each guess aims a little past the key, so that it is soon enclosed from both sides.
            if keys[at] < key:
                low = at + 1
                at += int(distance) + 2
            else:
                high = at
                at += int(distance) - 2
    step = 1
    at = min(max(at, low), high)
    while at - step >= low and keys[at - step] >= key:
        high = at - step
        step *= 2
    low = max(low, at - step)
    step = 1
    while at + step < high and keys[at + step] < key:
        low = at + step + 1
        step *= 2
    high = min(high, at + step)
    return low + lower_bound(keys[low:high], key)


def equal_ranges(keys: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the range of the sorted hashes that equal it."""
    starts, ends = np.empty((2, len(queries)), np.int64)
    _equal_ranges(read_only(keys), read_only(np.ascontiguousarray(queries)), starts, ends)
    return starts, ends


def has_hashes(keys: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Whether each query is among the sorted hashes."""
    return np.less(*equal_ranges(keys, queries))


@bare_kernel
def _equal_ranges(
    keys: np.ndarray, queries: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> None:
    for index in range(len(queries)):
        start = end = hash_lower_bound(keys, queries[index])
        while end < len(keys) and keys[end] == queries[index]:
            end += 1
        starts[index] = start
        ends[index] = end
