"""The losses of `adapt`: masked words, and with a knowledge base the tags of its mentions."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ....transforms.text.kernels.arrays import spread_ranges
from ...neural.batches import Batch
from ...neural.objective import Objective, summed_loss, with_only_mlm
from ...neural.transformer.model_config import ModelConfig
from ..masked_lm import MaskedLM
from .sampled_softmax import SampledSoftmax

EMBEDDINGS = "encoder.tokens.weight"
EMBEDDING_RATE_SCALE = 2.0
UNKNOWN_TAG = -1
OUTSIDE = 0  # A mention of type t has the tag 2t + 1 on its first token, and 2t + 2 on the others.
OUTSIDE_ODDS = 10  # about how many tokens lie outside the mentions for each one inside


class Adaptation(MaskedLM):
    def __init__(
        self,
        config: ModelConfig,
        token_counts: np.ndarray,
        seed: int,
        start_embeddings: Callable[[Tensor], Tensor],
        entity_types: np.ndarray | None,
    ):
        super().__init__(config)
        self._token_counts = np.pad(token_counts, (0, config.vocabulary - len(token_counts)))
        self._softmax = SampledSoftmax(self._token_counts, seed)
        self._start_embeddings = start_embeddings
        self._entity_types = entity_types
        if entity_types is not None:
            self.tagger = nn.Linear(config.width, 3 + 2 * int(entity_types.max()))
            self.terms["tags"] = 1.0

    @torch.no_grad()
    def initialise(self) -> None:
        """New heads start near the frequencies, so that their first gradients do no damage."""
        if "tags" in self.terms:
            self.tagger.bias[OUTSIDE] = math.log(OUTSIDE_ODDS * (self.tagger.out_features - 1))
        counts = torch.from_numpy(self._token_counts + 1.0)
        self.head.bias.copy_((counts / counts.sum()).log())

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {EMBEDDINGS: self._start_embeddings(weights[EMBEDDINGS])}

    def rate_scale(self, name: str) -> float:
        return EMBEDDING_RATE_SCALE if name == EMBEDDINGS else 1.0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        answers = super().answers(batch)
        if "tags" in self.terms:
            tags = self._tags(batch)
            answers["tags"] = tags[tags != UNKNOWN_TAG]
        return answers

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        if "tags" not in self.terms:
            return super().forward(batch)
        tags = self._tags(batch)
        rows, slots = np.nonzero(tags != UNKNOWN_TAG)
        losses, states = self.losses(batch, (rows, slots))
        logits = self.tagger(states.at(rows, slots))
        return losses | {"tags": summed_loss(logits, tags[rows, slots])}

    def token_loss(self, states: Tensor, answers: np.ndarray) -> Tensor:
        """Held-out text is scored with the whole softmax."""
        if not self.training:
            return super().token_loss(states, answers)
        embeddings = self.encoder.tokens.weight
        states = self.head.transform(states)
        return self._softmax.loss(states, answers, embeddings, self.head.bias, self.step)

    def for_probe(self) -> Objective:
        return with_only_mlm(self)

    def _tags(self, batch: Batch) -> np.ndarray:
        """[row, slot]. A mention that is not linked is taken neither for a name nor for none."""
        assert self._entity_types is not None
        layout = batch.layout
        mentions = layout.mentions
        if mentions is None:  # a blank batch
            return np.full_like(layout.ids, UNKNOWN_TAG)
        tags = np.where(layout.real, OUTSIDE, UNKNOWN_TAG)
        owners, slots = spread_ranges(mentions.start, mentions.end)
        entities = mentions.entity[owners]
        own_tags = 2 * self._entity_types[entities] + 1 + (slots > mentions.start[owners])
        tags[mentions.row[owners], slots] = np.where(entities >= 0, own_tags, UNKNOWN_TAG)
        return tags
