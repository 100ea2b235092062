"""A softmax over a sample of the vocabulary (Jean et al. 2015), at a fraction of the cost.

Each token is in a step's sample with a known probability. Its term of the softmax's denominator is
divided by that probability, which makes the sum an unbiased estimate of the whole denominator.
"""

import numpy as np
import torch
from torch import Tensor

from ...neural.devices import to_device
from ...neural.objective import summed_loss
from ...neural.transformer.attention import MASKED_LOGIT
from ...neural.transformer.onednn_linear import linear

SAMPLED_TOKENS = 3000  # at most, on average
FREQUENCY_POWER = 0.75


class SampledSoftmax:
    def __init__(self, token_counts: np.ndarray, seed: int):
        weights = (token_counts + 1.0) ** FREQUENCY_POWER
        self._chances = np.minimum(1, SAMPLED_TOKENS * weights / weights.sum()).astype(np.float32)
        self._seed = seed

    def loss(
        self, states: Tensor, answers: np.ndarray, embeddings: Tensor, bias: Tensor, step: int
    ) -> Tensor:
        """The summed cross-entropy. The sample depends on the step, and not on the micro-batch."""
        draws = np.random.default_rng([self._seed, step]).random(len(self._chances))
        sample = np.flatnonzero(draws < self._chances)
        device = states.device
        ids = to_device(np.concatenate([answers, sample]), device)
        sizes = [len(answers), len(sample)]
        answer_rows, sampled_rows = embeddings.index_select(0, ids).split(sizes)
        answer_bias, sampled_bias = bias.index_select(0, ids).split(sizes)

        answer_logits = (states * answer_rows).sum(dim=1) + answer_bias
        correction = to_device(np.log(self._chances[sample]), device)
        sampled_logits = linear(states, sampled_rows, sampled_bias - correction)
        sampled_logits = sampled_logits.masked_fill(
            to_device(answers[:, None] == sample, device), MASKED_LOGIT
        )
        logits = torch.cat([answer_logits[:, None], sampled_logits], dim=1)
        return summed_loss(logits, np.zeros_like(answers))
