"""Reads the co-occurrence matrix, which is stored as layers of ranges of rows."""

from collections.abc import Sequence
from itertools import pairwise

from ....schemas.workspace.artifacts import Part
from .cooccurrence import Rows, sum_rows


class Counts:
    def __init__(self, parts: Sequence[Part], words: int):
        self._parts = parts
        self.unit = int(parts[0].table("cooccurrence").schema.metadata[b"unit"])
        self.ranges = [*pairwise([*(part.index for part in parts if not part.batch), words])]
        # A cell may stand in several layers.
        self.most_cells = sum(count for part in parts for count in part.counters.values())

    def rows(self, edges: tuple[int, int]) -> Rows:
        start, end = edges
        following = [*(part.index for part in self._parts[1:]), 0]  # a layer starts at row 0
        found = [
            Rows.of(part.table("cooccurrence"))
            for part, next_start in zip(self._parts, following, strict=True)
            if part.index < end and (start < next_start or not next_start)
        ]
        is_whole = len(found) == 1 and len(found[0].offsets) - 1 == end - start
        return found[0] if is_whole else sum_rows(found, start, end).frozen()
