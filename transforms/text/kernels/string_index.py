"""Finds strings in a list. Arrow's `index_in` would hash the whole list again at every call."""

import numpy as np
import pyarrow as pa

from .arrays import Ragged, pc
from .distinct import long_hashes
from .search import equal_ranges


class StringIndex:
    def __init__(self, strings: pa.Array):
        """The list must not be empty."""
        self.strings = strings.cast(pa.large_string())
        hashes = long_hashes(Ragged.of(self.strings))
        self._order = np.argsort(hashes).astype(np.int32)
        self._hashes = hashes[self._order]

    def positions(self, queries: pa.Array, missing: int) -> np.ndarray:
        """Where each query is in the list, and `missing` for one that is not."""
        queries = queries.cast(pa.large_string())
        ranks, ends = equal_ranges(self._hashes, long_hashes(Ragged.of(queries)))
        positions = np.full(len(queries), missing, np.int32)
        pending = np.flatnonzero(ranks < ends)
        while len(pending):  # A second round is needed only where two strings share a hash.
            candidates = self._order[ranks[pending]]
            is_equal = np.asarray(pc.equal(self.strings.take(candidates), queries.take(pending)))
            positions[pending[is_equal]] = candidates[is_equal]
            ranks[pending] += 1
            pending = pending[~is_equal & (ranks[pending] < ends[pending])]
        return positions
