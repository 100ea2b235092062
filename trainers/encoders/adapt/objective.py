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
from .anchor import Anchor
from .sampled_softmax import SampledSoftmax

EMBEDDINGS = "encoder.tokens.weight"
EMBEDDING_RATE_SCALE = 2.0
# With an anchor, the layers learn slowly and the new heads fast.
DRIFT_WEIGHT = 5.0
ANCHORED_LAYER_RATE_SCALE = 0.3
ANCHORED_HEAD_RATE_SCALE = 10.0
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
        anchor: Anchor | None = None,
    ):
        super().__init__(config)
        self._token_counts = np.pad(token_counts, (0, config.vocabulary - len(token_counts)))
        self._softmax = SampledSoftmax(self._token_counts, seed)
        self._start_embeddings = start_embeddings
        self._entity_types = entity_types
        if entity_types is not None:
            self.tagger = nn.Linear(config.width, 3 + 2 * int(entity_types.max()))
            self.terms["tags"] = 1.0
        self._anchor = anchor
        if anchor:
            self.terms["drift"] = DRIFT_WEIGHT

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
        if name == EMBEDDINGS:
            return EMBEDDING_RATE_SCALE
        if not self._anchor:
            return 1.0
        is_layer = name.startswith("encoder.")
        return ANCHORED_LAYER_RATE_SCALE if is_layer else ANCHORED_HEAD_RATE_SCALE

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        answers = super().answers(batch)
        if "tags" in self.terms:
            tags = self._tags(batch)
            answers["tags"] = tags[tags != UNKNOWN_TAG]
        return answers

    def counts(self, batch: Batch) -> dict[str, int]:
        counts = super().counts(batch)
        if "drift" in self.terms:
            counts["drift"] = int(self._is_held(batch).sum())
        return counts

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        tags = self._tags(batch)
        is_held = self._is_held(batch)
        rows, slots = np.nonzero(tags != UNKNOWN_TAG)
        held_rows, held_slots = np.nonzero(is_held)
        losses, states = self.losses(batch, (rows, slots), (held_rows, held_slots))
        if "tags" in self.terms:
            losses["tags"] = summed_loss(self.tagger(states.at(rows, slots)), tags[rows, slots])
        if self._anchor and "drift" in self.terms:
            held_states = states.at(held_rows, held_slots)
            losses["drift"] = self._anchor.drift(held_states, batch.layout, is_held)
        return losses

    def token_loss(self, states: Tensor, answers: np.ndarray) -> Tensor:
        """Held-out text is scored with the whole softmax."""
        if not self.training:
            return super().token_loss(states, answers)
        embeddings = self.encoder.tokens.weight
        states = self.head.transform(states)
        return self._softmax.loss(states, answers, embeddings, self.head.bias, self.step)

    def for_probe(self) -> Objective:
        return with_only_mlm(self)

    def _is_held(self, batch: Batch) -> np.ndarray:
        """[row, slot]. The states of masked tokens are free, as the anchor cannot fill them in."""
        is_blank = batch.layout.mentions is None and not len(batch.targets.row)
        is_held = batch.layout.real & ("drift" in self.terms and not is_blank)
        is_held[batch.targets.row, batch.targets.slot] = False
        return is_held

    def _tags(self, batch: Batch) -> np.ndarray:
        """[row, slot]. A mention that is not linked is taken neither for a name nor for none."""
        layout = batch.layout
        mentions = layout.mentions
        if "tags" not in self.terms or mentions is None:  # A blank batch has no mentions.
            return np.full_like(layout.ids, UNKNOWN_TAG)
        assert self._entity_types is not None
        tags = np.where(layout.real, OUTSIDE, UNKNOWN_TAG)
        owners, slots = spread_ranges(mentions.start, mentions.end)
        entities = mentions.entity[owners]
        own_tags = 2 * self._entity_types[entities] + 1 + (slots > mentions.start[owners])
        tags[mentions.row[owners], slots] = np.where(entities >= 0, own_tags, UNKNOWN_TAG)
        return tags
