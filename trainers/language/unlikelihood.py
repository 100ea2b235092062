"""Unlikelihood training (Welleck et al. 2020)."""

import numpy as np
from torch import Tensor

from ..neural.batches import Batch
from ..neural.devices import to_device
from .decoding import REPEAT_ORDER, repeated_ngrams

MIN_COMPLEMENT = 1e-5  # the floor under 1 - p


def unlikelihood_loss(log_probs: Tensor, is_penalised: np.ndarray) -> Tensor:
    """Sums -log(1 - p) over the penalised entries."""
    complement = (1 - log_probs.exp()).clamp(min=MIN_COMPLEMENT)
    return -(complement.log() * to_device(is_penalised, log_probs.device)).sum()


def negative_candidates(batch: Batch, end: int) -> np.ndarray:
    """Returns [target, slot]: the first occurrence of each token that precedes it in its text.

    The target's own token and the end token are left out.
    """
    ids, positions = batch.layout.ids, batch.layout.positions
    row, slot, token, *_ = batch.targets
    slots = np.arange(ids.shape[1])
    text_starts = np.zeros_like(ids) if positions is None else slots - positions
    # These two are [row, slot, earlier slot].
    in_context = (slots <= slots[:, None]) & (slots >= text_starts[:, :, None])
    is_same_token = ids[:, :, None] == ids[:, None]
    is_first_occurrence = (in_context & is_same_token).sum(axis=2) == 1
    is_eligible = is_first_occurrence & (ids != end)
    return in_context[row, slot] & is_eligible[row] & (ids[row] != token[:, None])


def in_repeated_ngram(ids: np.ndarray) -> np.ndarray:
    """Returns [row, token]: whether the token is part of an n-gram that has occurred before."""
    starts = repeated_ngrams(ids)
    shifted = [
        np.pad(starts, ((0, 0), (shift, REPEAT_ORDER - 1 - shift))) for shift in range(REPEAT_ORDER)
    ]
    return np.any(shifted, axis=0)
