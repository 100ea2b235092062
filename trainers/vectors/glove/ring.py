"""Shares GloVe's blocks among workers, so that they take exactly the steps that one would.

A worker owns a run of word blocks. In round s word block b meets context block b + s, so a worker
also holds a run of context blocks, which moves on by one each round: it hands its first to the
worker before it, and takes the first of the worker after it. After an epoch all are home again.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...distributed import ProcessGroup


class Ring:
    """Tables here have the shape [block, ...]. Workers beyond the number of blocks own none."""

    def __init__(self, team: ProcessGroup, blocks: int):
        self._team, self._blocks, self._members = team, blocks, min(team.size, blocks)
        self.own = self._run_of(team.rank)

    def turn(self, contexts: Iterable[Any], shift: int) -> None:
        """Ends the round `shift`."""
        if self._members > 1 and self.own:
            first, next_ = (
                (edge + shift) % self._blocks for edge in (self.own.start, self.own.stop)
            )
            before, after = ((self._team.rank + step) % self._members for step in (-1, 1))
            for table in contexts:
                table[next_] = self._team.exchange(table[first], before, after)

    def gather(self, tables: Iterable[np.ndarray]) -> None:
        """Between epochs, brings every worker's copy of the tables up to date."""
        for table in tables:
            for rank in range(self._members):
                run = self._run_of(rank)
                self._team.broadcast(table[run.start : run.stop], rank)

    def _run_of(self, rank: int) -> range:
        edges = (min(r, self._members) * self._blocks // self._members for r in (rank, rank + 1))
        return range(*edges)
