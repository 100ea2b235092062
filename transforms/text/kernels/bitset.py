"""Sorts small numbers by setting their bits, and then clearing the bits in order."""

from typing import NamedTuple

import numpy as np

from .jit import bare_kernel, trailing_zeros


class Bitset(NamedTuple):
    bits: np.ndarray
    summary: np.ndarray  # a bit for each word of `bits`, so that empty stretches are skipped

    @classmethod
    def empty(cls, size: int) -> "Bitset":
        """Has room for the numbers below `size`."""
        return cls(np.zeros(size // 64 + 1, np.uint64), np.zeros(size // 4096 + 1, np.uint64))


@bare_kernel
def sort_distinct(values: np.ndarray, out: np.ndarray, bitset: Bitset) -> int:
    """Writes each distinct value once, in order, and returns how many. It leaves `bitset` empty."""
    words, summary = bitset
    one = np.uint64(1)
    for value in values:
        words[value >> 6] |= one << np.uint64(value & 63)
        summary[value >> 12] |= one << np.uint64(value >> 6 & 63)
    size = 0
    for block in range(len(summary)):
        while summary[block]:
            index = block * 64 + np.int64(trailing_zeros(summary[block]))
            summary[block] &= summary[block] - one
            bits = words[index]
            words[index] = 0
            while bits:
                out[size] = index * 64 + np.int64(trailing_zeros(bits))
                bits &= bits - one
                size += 1
    return size
