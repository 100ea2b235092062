"""Collective operations on NumPy arrays. With one worker they do nothing, and import no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """The workers of one job. Whoever starts them has already initialised `torch.distributed`."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        """The elementwise sum over the workers, in double precision."""
        total = np.array(values, np.float64)
        if self.size > 1:
            _distributed().all_reduce(_tensor(total))
        return total

    def all_reduce(self, array: np.ndarray) -> None:
        """Replaces every worker's array with the sum of all."""
        if self.size > 1:
            buffer = np.ascontiguousarray(array)
            _distributed().all_reduce(_tensor(buffer))
            array[...] = buffer

    def any(self, flag: bool) -> bool:
        return bool(self.sum([flag])[0])

    def barrier(self) -> None:
        """Returns when every worker has called it."""
        self.sum([0])

    def broadcast(self, array: np.ndarray, source: int) -> None:
        """Replaces every worker's array with that of rank `source`. It need not be contiguous."""
        if self.size > 1 and array.size:
            buffer = np.ascontiguousarray(array)
            _distributed().broadcast(_tensor(buffer), source)
            array[...] = buffer

    def exchange(self, outgoing: np.ndarray, to: int, source: int) -> np.ndarray:
        """Sends an array to one rank, while receiving one of the same shape from another."""
        incoming = np.empty(outgoing.shape, outgoing.dtype)
        sending = _distributed().isend(_tensor(np.ascontiguousarray(outgoing)), to)
        _distributed().recv(_tensor(incoming), source)
        sending.wait()
        return incoming


def _distributed() -> ModuleType:
    import torch.distributed

    return torch.distributed


def _tensor(array: np.ndarray) -> "Tensor":
    import torch

    return torch.from_numpy(array)
