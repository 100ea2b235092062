"""BERTScore (Zhang et al. 2020) from an encoder's last layer, without weights or rescaling."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F

from .metrics.labels import f1_of


@torch.no_grad()
def bertscore(encoder: Any, written: Sequence[str], references: Sequence[str]) -> float:
    """The mean F1. Special tokens may be matched, but need no match themselves."""
    total = 0.0
    for pair in zip(written, references, strict=True):
        (a, own_a), (b, own_b) = map(encoder.token_states, pair)
        if own_a.any() and own_b.any():
            cosines = F.normalize(a) @ F.normalize(b).T
            total += f1_of(
                cosines.amax(1)[own_a].mean().item(), cosines.amax(0)[own_b].mean().item()
            )
    return total / len(written)
