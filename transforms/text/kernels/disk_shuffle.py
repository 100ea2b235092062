"""A shuffle through the disk: tables are sorted by a hash's `bucket`, and read a range at a time.

The ranges follow from the tables' sizes alone, so the results do not depend on `compute`.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from .arrays import numbers

BUCKET_BITS = 16
BUCKETS = 1 << BUCKET_BITS
RANGE_BYTES = 48 << 20

KeyRange = tuple[int, int]  # half-open


def bucket_order(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted buckets of unsigned hashes, and the order of the rows that gives them."""
    buckets = (hashes >> (8 * hashes.itemsize - BUCKET_BITS)).astype(np.uint16)
    order = np.argsort(buckets, kind="stable")
    return buckets[order], order


def span_counters(keys: KeyRange) -> dict[str, int]:
    """The counters of a part that holds only these keys. Any other may hold every bucket."""
    return {"keys_start": keys[0], "keys_end": keys[1]}


def span_of(part: Part) -> KeyRange:
    return part.counters.get("keys_start", 0), part.counters.get("keys_end", BUCKETS)


def covering(parts: Sequence[Part], keys: KeyRange) -> list[Part]:
    spans = zip(parts, map(span_of, parts), strict=True)
    return [part for part, (start, end) in spans if start < keys[1] and keys[0] < end]


def plan_ranges(parts: Sequence[Part], name: str) -> list[KeyRange]:
    """Divides the keys that these parts may hold."""
    starts, ends = zip(*map(span_of, parts), strict=True)
    start, width = min(starts), max(ends) - min(starts)
    size = sum(part.files[name].size for part in parts)
    count = min(width, size // RANGE_BYTES + 1)
    return list(pairwise(start + width * number // count for number in range(count + 1)))


def read_range(
    parts: Sequence[Part], name: str, edges: KeyRange, by: str = "bucket"
) -> Iterator[pa.Table]:
    """Yields a copy of each part's rows in the range. The rest of its file is never paged in."""
    start, end = edges
    for part in parts:
        table = part.table(name)
        keys = numbers(table, by)
        yield table.take(pa.array(np.arange(_count_below(keys, start), _count_below(keys, end))))


def read_covering(
    parts: Sequence[Part], name: str, keys: KeyRange, by: str, schema: pa.Schema
) -> pa.Table:
    """The rows in the range as one table, from the parts that may have any."""
    slices = read_range(covering(parts, keys), name, keys, by)
    return pa.concat_tables([schema.empty_table(), *slices])


def _count_below(keys: np.ndarray, limit: int) -> int:
    if not limit:
        return 0
    # Given a value of another type, numpy would convert all keys. `limit` may not fit their type.
    return int(np.searchsorted(keys, keys.dtype.type(limit - 1), "right"))
