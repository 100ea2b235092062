"""SpanBERT (Joshi et al. 2020): the masked-LM loss on spans, plus the span boundary objective."""

import numpy as np
import torch
from torch import Tensor, nn

from ..job import Job
from ..neural.batches import Batch, Targets
from ..neural.devices import send
from ..neural.objective import summed_loss
from ..neural.transformer.layers import norm_of
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear
from .masked_lm import MaskedLM, States, TokenHead
from .pretraining import pretrain

MAX_TARGETS = 15
OFFSET_WIDTH = 200


class SpanBoundary(nn.Module):
    """Predicts a masked token from its span's two neighbours and its offset (section 3.2)."""

    def __init__(self, shape: ModelConfig):
        super().__init__()
        self.offset = nn.Embedding(MAX_TARGETS, OFFSET_WIDTH)
        self.mix = nn.Sequential(
            Linear(2 * shape.width + OFFSET_WIDTH, shape.width), nn.GELU(), norm_of(shape)
        )
        self.head = TokenHead(shape)

    def forward(self, states: States, inner: Targets, embeddings: Tensor) -> Tensor:
        before = states.at(inner.row, inner.span_start - 1)  # [target, width]
        after = states.at(inner.row, inner.span_end)
        offset = self.offset(send(inner.offset, before.device))
        logits = self.head(self.mix(torch.cat([before, after, offset], dim=-1)), embeddings)
        return summed_loss(logits, inner.token)


def boundary_targets(batch: Batch) -> Targets:
    """A span at either end of its text has only one neighbour, so it gets the masked loss alone."""
    layout, masked, _ = batch
    inner = masked.where(
        (masked.span_start > 1) & (masked.span_end < layout.lengths[masked.row] - 1)
    )
    if (segments := layout.segments) is not None:  # the [SEP] between two belongs to the first
        before, after = inner.span_start - 1, inner.span_end + 1
        inner = inner.where(segments[inner.row, before] == segments[inner.row, after])
    return inner.where(inner.offset < MAX_TARGETS)


class SpanBert(MaskedLM):
    def __init__(self, shape: ModelConfig, next_sentence: bool = False):
        super().__init__(shape, next_sentence)
        self.boundary = SpanBoundary(shape)
        self.terms["sbo"] = 1.0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return super().answers(batch) | {"sbo": boundary_targets(batch).token}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        inner = boundary_targets(batch)
        neighbours = (inner.row, inner.span_start - 1), (inner.row, inner.span_end)
        losses, states = self.losses(batch, *neighbours)
        return losses | {"sbo": self.boundary(states, inner, self.encoder.tokens.weight)}


def train(job: Job) -> None:
    kind = SpanBert if job.settings.boundary else MaskedLM
    pretrain(job, lambda shape, _: kind(shape, job.settings.next_sentence))
