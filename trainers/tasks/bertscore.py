"""BERTScore (Zhang et al. 2020) from an encoder's last layer, without idf weights or rescaling."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from ..encoders.model import Encoder
from .metrics.labels import f1_score


@torch.no_grad()
def bertscore(encoder: Encoder, candidates: Sequence[str], references: Sequence[str]) -> float:
    """Returns the mean F1. Special tokens may be matched, but need no match themselves."""
    total = 0.0
    for candidate, reference in zip(candidates, references, strict=True):
        candidate_states, candidate_mask = encoder.token_states(candidate)
        reference_states, reference_mask = encoder.token_states(reference)
        if candidate_mask.any() and reference_mask.any():
            cosines = F.normalize(candidate_states) @ F.normalize(reference_states).T
            precision = cosines.amax(1)[candidate_mask].mean().item()
            recall = cosines.amax(0)[reference_mask].mean().item()
            total += f1_score(precision, recall)
    return total / len(candidates)
