"""Tiered compaction: small batches are merged, so that their number grows only logarithmically.

A new batch changes only the last few tiers, so the cached work on the others stays valid.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import groupby, pairwise

from .artifacts import Part

_SIZE_RATIO = 1.5  # a tier that is this many times as large as the next is not merged with it


def merge_into_tiers(
    sizes: Sequence[int], min_size: int, max_size: float = math.inf, barriers: Collection[int] = ()
) -> list[range]:
    """Groups neighbouring items into tiers, and returns each tier's range of indices.

    A tier is merged with the next if it is below `min_size` or not much larger than that one,
    unless the two would exceed `max_size`. An index in `barriers` always starts a tier.
    """
    starts: list[int] = []
    totals: list[int] = []
    for start, size in enumerate(sizes):
        while starts and start not in barriers:
            is_small_enough = totals[-1] < max(_SIZE_RATIO * size, min_size)
            if not is_small_enough or totals[-1] + size > max_size:
                break
            start = starts.pop()
            size += totals.pop()
        starts.append(start)
        totals.append(size)
    return [range(start, end) for start, end in pairwise([*starts, len(sizes)])]


def tiers_of(
    parts: list[Part], size_of: Callable[[Part], int], base: int | None, small: int
) -> list[list[Part]]:
    """Groups sorted parts into tiers of whole batches. A tier below the size `small` is merged.

    All batches up to `base` are in the first tier. Without a `base` there is only that one.
    """
    if base is None:
        return [parts]
    batches = [list(batch) for _, batch in groupby(parts, lambda part: max(part.batch, base))]
    tiers = merge_into_tiers([sum(map(size_of, batch)) for batch in batches], min_size=small)
    return [[part for index in tier for part in batches[index]] for tier in tiers]
