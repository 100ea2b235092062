"""Counts by string, summed in 64 bits."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from .arrays import Ragged, column, numbers
from .distinct import number_distinct

# Tables are merged this many rows at a time, so memory follows the distinct keys, not the corpus.
MERGE_ROWS = 4 << 20


def sum_by_key(keys: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct keys whose counts are not all 0, in order of appearance, and their sums."""
    distinct, ids = number_distinct(Ragged.of(keys))
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, ids, counts)
    return distinct.filter(pa.array(sums > 0)), sums[sums > 0]


def merge_counts(tables: Iterable[pa.Table]) -> tuple[pa.Array, np.ndarray]:
    keys, counts, waiting = [pa.array([], pa.large_string())], [np.zeros(0, np.int64)], 0
    for table in tables:
        if waiting > max(MERGE_ROWS, len(keys[0])):
            merged = sum_by_key(pa.concat_arrays(keys), np.concatenate(counts))
            keys, counts, waiting = [merged[0]], [merged[1]], 0
        keys.append(column(table, "key"))
        counts.append(numbers(table, "count"))
        waiting += len(table)
    return sum_by_key(pa.concat_arrays(keys), np.concatenate(counts))
