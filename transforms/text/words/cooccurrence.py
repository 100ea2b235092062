"""Counts co-occurrences with no sorting or hashing of pairs.

A word's positions are put side by side, and its row is then summed in a dense accumulator. The
matrix is symmetric, so a row has only the contexts up to its own word's id.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.config.settings import Window
from ..kernels.arrays import Ragged, column, numbers, read_only
from ..kernels.bitset import Bitset, sort_distinct
from ..kernels.jit import bare_kernel, prefetch
from .lines import END

# One task counts a range of rows from about this many words, or with about this many cells.
RANGE_WORDS = 6 << 20
RANGE_CELLS = 20 << 20
SUM_CELLS = 8 << 20  # One task sums a range of rows with about this many cells.

_MAX_EXACT_DISTANCE = 22
_PREFETCH_DISTANCE = 12


class CooccurrenceRows(NamedTuple):
    """The rows of the matrix from word `start` on, in compressed sparse row form."""

    start: int
    offsets: np.ndarray
    contexts: np.ndarray
    weights: np.ndarray
    sides: int  # With 2, context 2c is c before the word, and 2c + 1 is c after it.

    @classmethod
    def of(cls, table: pa.Table) -> "CooccurrenceRows":
        contexts = Ragged.of(column(table, "contexts"))
        return cls(
            start=int(numbers(table, "word")[0]),
            offsets=contexts.offsets,
            contexts=contexts.values,
            weights=Ragged.of(column(table, "weights")).values,
            sides=int(table.schema.metadata[b"sides"]),
        )

    def frozen(self) -> "CooccurrenceRows":
        return self._replace(
            offsets=read_only(self.offsets),
            contexts=read_only(self.contexts),
            weights=read_only(self.weights),
        )

    @property
    def words(self) -> np.ndarray:
        return np.arange(self.start, self.start + len(self.offsets) - 1, dtype=np.uint32)

    @property
    def cells(self) -> int:
        """Counts cells as the whole matrix has them, where all but the diagonal appear twice."""
        filled = np.diff(self.offsets) > 0
        last_contexts = self.contexts[self.offsets[1:][filled] - 1]
        on_diagonal = last_contexts // self.sides == self.words[filled]
        return 2 * len(self.contexts) - self.sides * int(on_diagonal.sum())


def weights_of(settings: Window) -> tuple[np.ndarray, int]:
    """Returns the weight of each distance as a whole number of 1/unit, and the unit.

    Integer sums do not depend on their order. 1/distance is exact up to a distance of 22. Beyond
    that it is rounded by under 3e-9, which leaves room in 64 bits for a cell of weight 39 billion.
    """
    distances = np.arange(1, settings.window + 1, dtype=np.int64)
    if settings.weighting == "harmonic":
        unit = math.lcm(*range(1, min(settings.window, _MAX_EXACT_DISTANCE) + 1))
        return np.rint(unit / distances).astype(np.int64), unit
    if settings.weighting == "ramped":
        return distances[::-1].copy(), 1
    return np.ones_like(distances), 1


def ranges_to_count(counts: np.ndarray, window: int) -> list[tuple[int, int]]:
    """Divides the word ids into ranges of about equal cost, given how often each word occurs."""
    share_of_lower_ids = np.cumsum(counts) / max(1, counts.sum())
    cells = np.minimum(2 * window * counts * share_of_lower_ids, np.cumsum(counts > 0))
    return _even_ranges(counts / RANGE_WORDS + cells / RANGE_CELLS)


def ranges_to_sum(cells: np.ndarray) -> list[tuple[int, int]]:
    return _even_ranges(cells / SUM_CELLS)


def _even_ranges(costs: np.ndarray) -> list[tuple[int, int]]:
    """The fewest ranges that cost at most about 1 each."""
    cumulative = np.cumsum(costs)
    count = max(1, math.ceil(cumulative[-1]))
    edges = np.searchsorted(cumulative, np.arange(1, count) * cumulative[-1] / count)
    return list(pairwise(sorted({0, *edges.tolist(), len(costs)})))


def sum_rows(counts: Sequence[CooccurrenceRows], start: int, end: int) -> CooccurrenceRows:
    """Adds up the rows from `start` to `end` of several counts, each of which has some of them."""
    total = _sum_in_pairs(counts, start, end)
    offsets, contexts = total.indptr.astype(np.int64), total.indices.astype(np.uint32)
    return CooccurrenceRows(start, offsets, contexts, total.data, counts[0].sides)


def _sum_in_pairs(counts: Sequence[CooccurrenceRows], start: int, end: int) -> Any:
    """A running total would be copied once for each of the counts."""
    from scipy.sparse import csr_array

    if half := len(counts) // 2:
        return _sum_in_pairs(counts[:half], start, end) + _sum_in_pairs(counts[half:], start, end)
    [rows] = counts
    indices = np.clip(np.arange(start, end + 1) - rows.start, 0, len(rows.offsets) - 1)
    offsets = rows.offsets[indices]
    cells = slice(offsets[0], offsets[-1])
    weights = rows.weights[cells].astype(np.int64)
    contexts = rows.contexts[cells].view(np.int32)
    offsets = (offsets - offsets[0]).astype(np.int32)
    return csr_array((weights, contexts, offsets), (end - start, 2 * end))


def count_rows(
    ids: np.ndarray, start: int, end: int, by_distance: np.ndarray, sides: int
) -> CooccurrenceRows:
    """Counts the rows from `start` to `end` in a stream of word ids."""
    ids = read_only(ids)
    window = len(by_distance)
    positions = _positions_by_word(ids, start, end)
    # This is room for the worst case. Pages that are never written cost no memory.
    max_cells = np.minimum(2 * window * positions.lengths, sides * np.arange(start + 1, end + 1))
    offsets = np.zeros(end - start + 1, np.int64)
    contexts = np.empty(max_cells.sum() + 1, np.uint32)
    weights = np.empty(max_cells.sum() + 1, np.int64)

    sums = np.zeros(sides * end + window, np.int64)
    touched = np.empty(len(sums) + 1, np.uint32)
    rows = CooccurrenceRows(start, offsets, contexts, weights, sides)
    _accumulate(ids, positions, by_distance, sums, touched, Bitset.empty(len(sums)), rows)
    return rows._replace(contexts=contexts[: offsets[-1]], weights=weights[: offsets[-1]])


def _positions_by_word(ids: np.ndarray, start: int, end: int) -> Ragged:
    in_text_order = np.empty(len(ids) + 1, np.uint32)
    count = _find_positions(ids, start, end, in_text_order)
    offsets = np.zeros(end - start + 2, np.int64)
    positions = np.empty(count, np.uint32)
    _sort_by_word(ids, start, in_text_order[:count], offsets, positions)
    return Ragged(offsets[:-1], positions)


@bare_kernel
def _find_positions(ids: np.ndarray, start: int, end: int, positions: np.ndarray) -> int:
    """Writes every position and advances only for ids in the range, which saves a branch."""
    count = 0
    for at in range(len(ids)):
        positions[np.uint64(count)] = at
        count += np.uint64(ids[at] - start) < np.uint64(end - start)
    return int(count)


@bare_kernel
def _sort_by_word(
    ids: np.ndarray, start: int, unsorted: np.ndarray, offsets: np.ndarray, positions: np.ndarray
) -> None:
    """A counting sort. Each offset starts one place late, and serves as its row's write cursor."""
    for at in unsorted:
        offsets[ids[at] - start + 2] += 1
    for row in range(1, len(offsets)):
        offsets[row] += offsets[row - 1]
    for at in unsorted:
        positions[offsets[ids[at] - start + 1]] = at
        offsets[ids[at] - start + 1] += 1


@bare_kernel
def _accumulate(
    ids: np.ndarray,
    positions: Ragged,
    by_distance: np.ndarray,
    sums: np.ndarray,
    touched: np.ndarray,
    bitset: Bitset,
    out: CooccurrenceRows,
) -> None:
    start, offsets, contexts, weights, sides = out
    window = len(by_distance)
    size = 0
    for row in range(len(offsets) - 1):
        first, last = positions.offsets[row], positions.offsets[row + 1]
        # Contexts beyond the diagonal land in the sums from `width` on. Those start at 1, so that
        # they never count as newly touched.
        width = sides * (start + row + 1)
        for overflow in range(width, width + window):
            sums[overflow] = 1
        if 2 * window * (last - first) > width:  # Reading all sums is cheaper than tracking them.
            _add_windows(ids, positions.values, first, last, by_distance, sides, width, sums, None)
            count = 0
            for context in range(width):
                contexts[size + count] = context
                count += sums[context] > 0
        else:
            count = _add_windows(
                ids, positions.values, first, last, by_distance, sides, width, sums, touched
            )
            sort_distinct(touched[:count], contexts[size:], bitset)
        for overflow in range(width, width + window):
            sums[overflow] = 0
        for cell in range(size, size + count):
            weights[cell] = sums[contexts[cell]]
            sums[contexts[cell]] = 0
        size += count
        offsets[row + 1] = size


@bare_kernel
def _add_windows(
    ids: np.ndarray,
    positions: np.ndarray,
    first: int,
    last: int,
    by_distance: np.ndarray,
    sides: int,
    width: int,
    sums: np.ndarray,
    touched: np.ndarray | None,
) -> int:
    """Adds the windows around these positions to `sums`. Returns how many sums it has `touched`.

    Contexts beyond the diagonal land in the sums from `width` on, which saves a branch.
    """
    window = len(by_distance)
    count = 0
    for index in range(first, last):
        upcoming = positions[min(index + _PREFETCH_DISTANCE, len(positions) - 1)]
        prefetch(ids, upcoming - window)
        prefetch(ids, upcoming)
        prefetch(ids, upcoming + window)
        for direction in (-1, 1):
            side = sides - 1 if direction > 0 else 0
            at = np.int64(positions[index])
            for distance in range(window):
                at += direction
                word = ids[np.uint64(at)]
                if word == END:
                    break
                context = np.uint64(min(sides * word + side, width + distance))
                if touched is not None:
                    touched[np.uint64(count)] = context
                    count += sums[context] == 0
                sums[context] += by_distance[distance]
    return count
