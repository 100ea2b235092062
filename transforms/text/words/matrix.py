"""Reads the co-occurrence matrix, which is the sum of layers that are stored as ranges of rows."""

from collections.abc import Sequence
from itertools import pairwise

from ....schemas.workspace.artifacts import Part
from .cooccurrence import CooccurrenceRows, sum_rows


class CooccurrenceMatrix:
    def __init__(self, parts: Sequence[Part], vocabulary_size: int):
        """A part's `batch` is its layer, and its `index` is its first row."""
        self._parts = parts
        self.unit = int(parts[0].table("cooccurrence").schema.metadata[b"unit"])
        first_layer_starts = [part.index for part in parts if not part.batch]
        self.ranges = list(pairwise([*first_layer_starts, vocabulary_size]))
        # This is an upper bound, since a cell may be in several layers.
        self.max_cells = sum(count for part in parts for count in part.counters.values())

    def rows(self, edges: tuple[int, int]) -> CooccurrenceRows:
        start, end = edges
        next_starts = [part.index for part in self._parts[1:]] + [0]
        overlapping = []
        for part, next_start in zip(self._parts, next_starts, strict=True):
            ends_layer = next_start == 0
            if part.index < end and (ends_layer or start < next_start):
                overlapping.append(CooccurrenceRows.of(part.table("cooccurrence")))
        if len(overlapping) == 1 and len(overlapping[0].offsets) - 1 == end - start:
            return overlapping[0]
        return sum_rows(overlapping, start, end).frozen()
