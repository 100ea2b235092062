"""Keeps a growing list short: neighbours join, as the digits of a binary counter carry.

What is added at the end changes only the last few piles, so the work on the others stands.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import groupby, pairwise

from .artifacts import Part


def pile_up(
    sizes: Sequence[int], small: int, most: float = math.inf, walls: Collection[int] = ()
) -> list[range]:
    """A pile joins the next unless it is well larger, and not `small`. `walls` always start one."""
    starts, totals = list[int](), list[int]()
    for start, size in enumerate(sizes):
        while starts and start not in walls and totals[-1] < max(1.5 * size, small):
            if totals[-1] + size > most:
                break
            start, size = starts.pop(), size + totals.pop()
        starts.append(start)
        totals.append(size)
    return [range(*edges) for edges in pairwise([*starts, len(sizes)])]


def layers_of(
    parts: list[Part], size_of: Callable[[Part], int], base: int | None, small: int
) -> list[list[Part]]:
    """Of sorted parts. All up to the batch `base` are in the first, and without one all are."""
    if base is None:
        return [parts]
    batches = [[*own] for _, own in groupby(parts, lambda part: max(part.batch, base))]
    piles = pile_up([sum(map(size_of, own)) for own in batches], small)
    return [[part for number in pile for part in batches[number]] for pile in piles]
