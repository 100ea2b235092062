"""A hash table from pairs of numbers to their rows, with open addressing, for kernels."""

import numpy as np

from ..kernels.arrays import read_only
from ..kernels.jit import bare_kernel, helper

_LEFT, _RIGHT, _ROW = range(3)


def pair_table(pairs: np.ndarray) -> np.ndarray:
    """`pairs` is [row, 2]. Of equal pairs, the last counts."""
    table = np.full((1 << (3 * len(pairs)).bit_length(), 3), -1, np.int32)
    _fill(read_only(np.ascontiguousarray(pairs, np.int32)), table)
    return table


@helper
def row_of(table: np.ndarray, left: int, right: int) -> int:
    """It is -1 for a pair that the table lacks."""
    return table[_find_slot(table, left, right), _ROW]


@helper
def _find_slot(table: np.ndarray, left: int, right: int) -> int:
    """The slot that holds this pair, or else the free slot where it belongs."""
    slot_mask = len(table) - 1
    slot = ((left * 0x9E3779B1 + right) * 0x85EBCA6B >> 16) & slot_mask
    while table[slot, _ROW] >= 0 and (table[slot, _LEFT] != left or table[slot, _RIGHT] != right):
        slot = (slot + 1) & slot_mask
    return slot


@bare_kernel
def _fill(pairs: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(pairs)):
        left, right = pairs[row, 0], pairs[row, 1]
        slot = _find_slot(table, left, right)
        table[slot, _LEFT] = left
        table[slot, _RIGHT] = right
        table[slot, _ROW] = row
