"""A shuffle through the disk: tables are sorted by a hash's `bucket`, and read a range at a time.

The ranges follow from the tables' sizes alone, so the results do not depend on `compute`.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from .arrays import numbers

BUCKETS = 1 << 16
RANGE_BYTES = 48 << 20


def bucket_order(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted buckets of unsigned hashes, and the order of the rows that gives them."""
    buckets = (hashes >> 8 * hashes.itemsize - 16).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    return buckets[order], order


def plan_ranges(parts: Sequence[Part], name: str) -> list[tuple[int, int]]:
    size = sum(part.files[name].size for part in parts)
    count = min(BUCKETS, size // RANGE_BYTES + 1)
    return list(pairwise(BUCKETS * number // count for number in range(count + 1)))


def read_range(
    parts: Sequence[Part], name: str, edges: tuple[int, int], by: str = "bucket"
) -> Iterator[pa.Table]:
    """A copy of each part's rows in the range. The rest of its file is never brought in."""
    for part in parts:
        table = part.table(name)
        keys = numbers(table, by)
        # An edge of another type would have numpy convert all the keys.
        start, end = (
            np.searchsorted(keys, keys.dtype.type(edge - 1), "right") if edge else 0
            for edge in edges
        )
        yield table.take(pa.array(np.arange(start, end)))
