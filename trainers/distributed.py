"""How the workers of one job talk. A team of one talks to nobody, and imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ProcessGroup:
    """Whoever starts the workers has joined them in a `torch.distributed` group."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        total = np.array(values, np.float64)
        if self.size > 1:
            _distributed().all_reduce(_tensor(total))
        return total

    def all_reduce(self, array: np.ndarray) -> None:
        """Every worker's array becomes the sum of all."""
        if self.size > 1:
            _distributed().all_reduce(_tensor(buffer := np.ascontiguousarray(array)))
            array[...] = buffer

    def any(self, own: bool) -> bool:
        return bool(self.sum([own])[0])

    def broadcast(self, array: np.ndarray, source: int) -> None:
        """Every worker's array becomes a copy of the source's. It need not be contiguous."""
        if self.size > 1 and array.size:
            _distributed().broadcast(_tensor(buffer := np.ascontiguousarray(array)), source)
            array[...] = buffer

    def exchange(self, outgoing: np.ndarray, to: int, source: int) -> np.ndarray:
        dist, buffer = _distributed(), np.empty(outgoing.shape, outgoing.dtype)
        sending = dist.isend(_tensor(np.ascontiguousarray(outgoing)), to)
        dist.recv(_tensor(buffer), source)
        sending.wait()
        return buffer


def _distributed() -> Any:
    import torch.distributed

    return torch.distributed


def _tensor(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array)
