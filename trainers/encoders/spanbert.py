"""SpanBERT (Joshi et al. 2020): the masked-LM loss on spans, plus the span boundary objective."""

import torch
from torch import Tensor, nn

from ..job import Job
from ..neural.devices import send
from ..neural.examples import Batch, Targets
from ..neural.transformer import NORM_EPSILON, Shape
from .masked_lm import MaskedLM, States, TokenHead, summed_loss
from .pretraining import pretrain

MOST_TARGETS = 15
OFFSET_WIDTH = 200


class SpanBoundary(nn.Module):
    """Predicts a masked token from its span's two neighbours and its offset (section 3.2)."""

    def __init__(self, shape: Shape):
        super().__init__()
        self.offset = nn.Embedding(MOST_TARGETS, OFFSET_WIDTH)
        self.mix = nn.Sequential(
            nn.Linear(2 * shape.width + OFFSET_WIDTH, shape.width),
            nn.GELU(),
            nn.LayerNorm(shape.width, NORM_EPSILON),
        )
        self.head = TokenHead(shape)

    def forward(self, states: States, inner: Targets, embeddings: Tensor) -> Tensor:
        before = states.at(inner.row, inner.span_start - 1)  # [target, width]
        after = states.at(inner.row, inner.span_end)
        offset = self.offset(send(inner.position - inner.span_start, before.device))
        logits = self.head(self.mix(torch.cat([before, after, offset], dim=-1)), embeddings)
        return summed_loss(logits, inner.token)


def boundary_targets(batch: Batch) -> Targets:
    """A span at either end of its text has only one neighbour, so it gets the masked loss alone."""
    masked = batch.targets
    interior = (masked.span_start > 1) & (masked.span_end < batch.lengths[masked.row] - 1)
    return masked.where(interior & (masked.position - masked.span_start < MOST_TARGETS))


class SpanBert(MaskedLM):
    terms = ("mlm", "sbo")

    def __init__(self, shape: Shape):
        super().__init__(shape)
        self.boundary = SpanBoundary(shape)

    def counts(self, batch: Batch) -> dict[str, int]:
        return super().counts(batch) | {"sbo": len(boundary_targets(batch).token)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        masked, inner = batch.targets, boundary_targets(batch)
        states = States(
            self.encoder,
            batch,
            (masked.row, masked.position),
            (inner.row, inner.span_start - 1),
            (inner.row, inner.span_end),
        )
        return {
            "mlm": self.masked_loss(states, batch),
            "sbo": self.boundary(states, inner, self.encoder.tokens.weight),
        }


def train(job: Job) -> None:
    pretrain(job, SpanBert)
