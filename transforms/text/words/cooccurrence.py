"""Counts co-occurrences with no sorting or hashing of pairs.

A word's positions are put side by side, and its row is then summed in a dense accumulator.
"""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.config.settings import Window
from ..kernels.arrays import Ragged, column, numbers
from ..kernels.jit import kernel, prefetch, trailing_zeros
from .lines import END

# A range of rows is counted from about so many words, and can have at most about so many cells.
RANGE_WORDS, RANGE_CELLS = 6 << 20, 20 << 20
SUM_CELLS = 8 << 20


class Rows(NamedTuple):
    """The rows from `start` on, each with its contexts up to its own id."""

    start: int
    offsets: np.ndarray
    contexts: np.ndarray
    weights: np.ndarray
    sides: int  # with 2, context 2c is c before the word, and 2c + 1 is c after it

    @classmethod
    def of(cls, table: pa.Table) -> "Rows":
        contexts, weights = (Ragged.of(column(table, name)) for name in ("contexts", "weights"))
        sides = int(table.schema.metadata[b"sides"])
        return cls(int(numbers(table, "word")[0]), *contexts, weights.values, sides)

    def frozen(self) -> "Rows":
        """Read-only, as mapped files are."""
        offsets, contexts = Ragged(self.offsets, self.contexts).frozen()
        weights = Ragged(self.offsets, self.weights).frozen().values
        return Rows(self.start, offsets, contexts, weights, self.sides)

    @property
    def words(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.offsets) - 1, dtype=np.uint32)

    @property
    def cells(self) -> int:
        """Of the whole matrix, where all but the diagonal stands twice."""
        filled = np.diff(self.offsets) > 0
        diagonal = self.contexts[self.offsets[1:][filled] - 1] // self.sides == self.words[filled]
        return 2 * len(self.contexts) - self.sides * int(diagonal.sum())


def weights_of(settings: Window) -> tuple[np.ndarray, int]:
    """By distance, in whole numbers of 1/unit, whose sums no order changes. And the unit.

    1/distance is exact up to a distance of 22. Beyond that it is rounded by under 3e-9, which
    leaves room in 64 bits for a cell of weight 39 billion.
    """
    distances = np.arange(1, settings.window + 1, dtype=np.int64)
    if settings.weighting == "harmonic":
        unit = math.lcm(*range(1, min(settings.window, 22) + 1))
        return np.rint(unit / distances).astype(np.int64), unit
    return distances[::-1].copy() if settings.weighting == "ramped" else np.ones_like(distances), 1


def ranges_to_count(counts: np.ndarray, window: int) -> list[tuple[int, int]]:
    """Ranges of word ids, given how often each word occurs. A row has only the lower contexts."""
    lower = np.cumsum(counts) / max(1, counts.sum())
    cells = np.minimum(2 * window * counts * lower, np.cumsum(counts > 0))
    return _even_ranges(counts / RANGE_WORDS + cells / RANGE_CELLS)


def ranges_to_sum(cells: np.ndarray) -> list[tuple[int, int]]:
    return _even_ranges(cells / SUM_CELLS)


def _even_ranges(costs: np.ndarray) -> list[tuple[int, int]]:
    """As few as cost about 1 each."""
    before = np.cumsum(costs)
    ranges = max(1, math.ceil(before[-1]))
    edges = np.searchsorted(before, np.arange(1, ranges) * before[-1] / ranges)
    return list(pairwise(sorted({0, *edges.tolist(), len(costs)})))


def count_rows(ids: np.ndarray, start: int, end: int, by_distance: np.ndarray, sides: int) -> Rows:
    positions = _positions_by_word(ids, start, end, np.empty(len(ids) + 1, np.uint32))
    # Room for the worst case. Pages that are never written cost no memory.
    room = np.minimum(
        2 * len(by_distance) * positions.lengths, sides * np.arange(start + 1, end + 1)
    )
    contexts, weights = np.empty(room.sum() + 1, np.uint32), np.empty(room.sum() + 1, np.int64)
    offsets = _accumulate(ids, positions, start, by_distance, sides, contexts, weights)
    return Rows(start, offsets, contexts[: offsets[-1]], weights[: offsets[-1]], sides)


def sum_rows(counts: Iterable[Rows], start: int, end: int) -> Rows:
    """The sum of these rows of several counts, each of which has some of them."""
    from scipy.sparse import csr_array

    total: Any = csr_array((end - start, 2 * end), dtype=np.int64)
    sides = 1
    for rows in counts:
        wanted = np.clip(np.arange(start, end + 1) - rows.start, 0, len(rows.offsets) - 1)
        offsets, sides = rows.offsets[wanted], rows.sides
        cells = slice(offsets[0], offsets[-1])
        contexts = rows.contexts[cells].view(np.int32)
        offsets = (offsets - offsets[0]).astype(np.int32)
        total = total + csr_array((rows.weights[cells], contexts, offsets), total.shape)
    return Rows(
        start, total.indptr.astype(np.int64), total.indices.astype(np.uint32), total.data, sides
    )


@kernel
def _positions_by_word(ids: np.ndarray, start: int, end: int, found: np.ndarray) -> Ragged:
    count = 0
    for at in range(len(ids)):
        found[np.uint64(count)] = at
        count += np.uint64(ids[at] - start) < np.uint64(end - start)
    offsets = np.zeros(end - start + 2, np.int64)
    for at in found[:count]:
        offsets[ids[at] - start + 2] += 1
    for row in range(1, len(offsets)):
        offsets[row] += offsets[row - 1]
    positions = np.empty(count, np.uint32)
    for at in found[:count]:
        positions[offsets[ids[at] - start + 1]] = at
        offsets[ids[at] - start + 1] += 1
    return Ragged(offsets[:-1], positions)


@kernel
def _accumulate(
    ids: np.ndarray,
    positions: Ragged,
    start: int,
    by_distance: np.ndarray,
    sides: int,
    contexts: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    height, window = len(positions.offsets) - 1, len(by_distance)
    offsets, size = np.zeros(height + 1, np.int64), 0
    sums = np.zeros(sides * (start + height) + window, np.int64)
    touched = np.empty(len(sums) + 1, np.uint32)
    bits = np.zeros(len(sums) // 64 + 1, np.uint64)
    used = np.zeros(len(bits) // 64 + 1, np.uint64)
    for row in range(height):
        spare = sides * (start + row + 1)
        first = positions.offsets[row]
        last = positions.offsets[row + 1]
        sums[spare : spare + window] = 1
        if 2 * window * (last - first) > spare:  # reading all sums is cheaper than tracking them
            _add_windows(ids, positions.values, first, last, by_distance, sides, spare, sums, None)
            count = 0
            for context in range(spare):
                contexts[size + count] = context
                count += sums[context] > 0
        else:
            count = _add_windows(
                ids, positions.values, first, last, by_distance, sides, spare, sums, touched
            )
            _put_in_order(touched[:count], contexts[size:], bits, used)
        sums[spare : spare + window] = 0
        for cell in range(size, size + count):
            weights[cell], sums[contexts[cell]] = sums[contexts[cell]], 0
        size += count
        offsets[row + 1] = size
    return offsets


@kernel
def _add_windows(
    ids: np.ndarray,
    positions: np.ndarray,
    first: int,
    last: int,
    by_distance: np.ndarray,
    sides: int,
    spare: int,
    sums: np.ndarray,
    touched: np.ndarray | None,
) -> int:
    """Contexts beyond the diagonal land in the sums from `spare` on, which saves a branch."""
    count, window = 0, len(by_distance)
    for index in range(first, last):
        coming = positions[min(index + 12, len(positions) - 1)]
        prefetch(ids, coming - window)
        prefetch(ids, coming)
        prefetch(ids, coming + window)
        for direction in (-1, 1):
            at, side = np.int64(positions[index]), (sides - 1) * (direction > 0)
            for distance in range(window):
                at += direction
                word = ids[np.uint64(at)]
                if word == END:
                    break
                context = np.uint64(min(sides * word + side, spare + distance))
                if touched is not None:
                    touched[np.uint64(count)] = context
                    count += sums[context] == 0
                sums[context] += by_distance[distance]
    return count


@kernel
def _put_in_order(
    distinct: np.ndarray, out: np.ndarray, bits: np.ndarray, used: np.ndarray
) -> None:
    """Sorts by setting `bits` and taking them back. `used` has a bit for each word of `bits`."""
    size, one = 0, np.uint64(1)
    for value in distinct:
        bits[value >> 6] |= one << np.uint64(value & 63)
        used[value >> 12] |= one << np.uint64(value >> 6 & 63)
    for high in range(len(used)):
        while used[high]:
            middle = high * 64 + np.int64(trailing_zeros(used[high]))
            used[high] &= used[high] - one
            word, bits[middle] = bits[middle], 0
            while word:
                out[size] = middle * 64 + np.int64(trailing_zeros(word))
                word &= word - one
                size += 1
