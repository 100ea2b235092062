"""Unlikelihood training (Welleck et al. 2020)."""

import numpy as np
from torch import Tensor

from ..neural.batches import Batch
from ..neural.devices import send
from .decoding import REPEAT, repeats

LEAST_REST = 1e-5  # of 1 - p


def unlikelihood(logs: Tensor, penalised: np.ndarray) -> Tensor:
    """The sum of -log(1 - p) over some log probabilities."""
    rest = (1 - logs.exp()).clamp(min=LEAST_REST)
    return -(rest.log() * send(penalised, logs.device)).sum()


def earlier_tokens(batch: Batch, end: int) -> np.ndarray:
    """[target, slot]: the distinct tokens of its text up to it, less its own and the end."""
    (ids, _, positions, *_), (row, slot, token, *_) = batch.layout, batch.targets
    slots = np.arange(ids.shape[1])
    starts = np.zeros_like(ids) if positions is None else slots - positions
    sees = (slots <= slots[:, None]) & (slots >= starts[:, :, None])  # [row, slot, earlier slot]
    is_first = (sees & (ids[:, :, None] == ids[:, None])).sum(axis=2) == 1
    return sees[row, slot] & (is_first & (ids != end))[row] & (ids[row] != token[:, None])


def in_repeats(written: np.ndarray) -> np.ndarray:
    """[row, token]: whether it is part of an n-gram that has come before."""
    starts = repeats(written)
    return np.any([np.pad(starts, ((0, 0), (n, REPEAT - 1 - n))) for n in range(REPEAT)], axis=0)
