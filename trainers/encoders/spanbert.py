"""SpanBERT (Joshi et al. 2020): the masked-LM loss on spans, plus the span boundary objective."""

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.methods.encoders import SpanBertSettings
from ..job import Job
from ..neural.batches import Batch, Targets
from ..neural.devices import to_device
from ..neural.transformer.layers import make_norm
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear
from ..neural.vocabulary_loss import vocabulary_loss
from .masked_lm import MaskedLM, States, TokenHead
from .pretraining import pretrain

MAX_TARGETS = 15  # Later tokens of a span get no boundary loss.
OFFSET_WIDTH = 200


class SpanBoundary(nn.Module):
    """Predicts a masked token from its span's two neighbours and its offset (section 3.2)."""

    def __init__(self, config: ModelConfig):
        super().__init__()
        self.offset = nn.Embedding(MAX_TARGETS, OFFSET_WIDTH)
        self.mix = nn.Sequential(
            Linear(2 * config.width + OFFSET_WIDTH, config.width), nn.GELU(), make_norm(config)
        )
        self.head = TokenHead(config)

    def forward(self, states: States, targets: Targets, embeddings: Tensor) -> Tensor:
        before = states.at(targets.row, targets.span_start - 1)  # [target, width]
        after = states.at(targets.row, targets.span_end)
        offset = self.offset(to_device(targets.offset, before.device))
        logits = self.head(self.mix(torch.cat([before, after, offset], dim=-1)), embeddings)
        return vocabulary_loss(logits, targets.token)


def boundary_targets(batch: Batch) -> Targets:
    """A span at either end of its text has only one neighbour, so it gets the masked loss alone."""
    layout, targets, _ = batch
    has_text_before = targets.span_start > 1
    has_text_after = targets.span_end < layout.lengths[targets.row] - 1
    targets = targets.where(has_text_before & has_text_after)
    if layout.segments is not None:
        # The [SEP] between two sentences belongs to the first, so this looks one slot further.
        segment_before = layout.segments[targets.row, targets.span_start - 1]
        segment_after = layout.segments[targets.row, targets.span_end + 1]
        targets = targets.where(segment_before == segment_after)
    return targets.where(targets.offset < MAX_TARGETS)


class SpanBert(MaskedLM):
    def __init__(self, config: ModelConfig, next_sentence: bool = False):
        super().__init__(config, next_sentence)
        self.boundary = SpanBoundary(config)
        self.terms["sbo"] = 1.0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return super().answers(batch) | {"sbo": boundary_targets(batch).token}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        targets = boundary_targets(batch)
        before = targets.row, targets.span_start - 1
        after = targets.row, targets.span_end
        losses, states = self.losses(batch, before, after)
        return losses | {"sbo": self.boundary(states, targets, self.encoder.tokens.weight)}


def train(job: Job[SpanBertSettings]) -> None:
    objective_class = SpanBert if job.settings.boundary else MaskedLM
    pretrain(job, lambda config, _: objective_class(config, job.settings.next_sentence))
