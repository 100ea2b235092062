"""Shares GloVe's blocks among workers, so that they take exactly the steps that one would.

A worker owns a range of word blocks. In round s, word block b meets context block b + s, so a
worker also holds a range of context blocks, which moves on by one each round: it sends its first to
the worker before it, and receives the first of the worker after it. After an epoch each context
block is back where it started.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ...distributed import ProcessGroup

if TYPE_CHECKING:
    from .torch_steps import DeviceBlocks


class BlockRing:
    """Tables here have the shape [block, ...]. Workers beyond the number of blocks own none."""

    def __init__(self, group: ProcessGroup, blocks: int):
        self._group = group
        self._blocks = blocks
        self._active_workers = min(group.size, blocks)
        self.local_blocks = self._blocks_of(group.rank)

    def rotate(self, context_tables: "Iterable[np.ndarray | DeviceBlocks]", shift: int) -> None:
        """Passes on the context blocks at the end of round `shift`."""
        if self._active_workers == 1 or not self.local_blocks:
            return
        outgoing = (self.local_blocks.start + shift) % self._blocks
        incoming = (self.local_blocks.stop + shift) % self._blocks
        previous_rank = (self._group.rank - 1) % self._active_workers
        next_rank = (self._group.rank + 1) % self._active_workers
        for table in context_tables:
            table[incoming] = self._group.exchange(table[outgoing], previous_rank, next_rank)

    def all_gather(self, tables: Iterable[np.ndarray]) -> None:
        """Between epochs, brings every worker's copy of the tables up to date."""
        for table in tables:
            for rank in range(self._active_workers):
                blocks = self._blocks_of(rank)
                self._group.broadcast(table[blocks.start : blocks.stop], rank)

    def _blocks_of(self, rank: int) -> range:
        workers = self._active_workers
        start = min(rank, workers) * self._blocks // workers
        stop = min(rank + 1, workers) * self._blocks // workers
        return range(start, stop)
