"""The parts that the knowledge layers share: a batch's mentions as rows, and attention to them."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..neural.devices import to_device
from ..neural.transformer.attention import MASKED_LOGIT
from ..neural.transformer.layers import Dropout

MAX_HEADS = 4
INITIAL_OUTPUT_GAIN = 0.5


class MentionGrid(NamedTuple):
    """Pads a batch's mentions to [row, mention].

    Every row has room for one at least, so that all weights get a gradient.
    """

    is_filled: np.ndarray  # [row, mention]
    indices: Tensor  # of each mention in the flattened grid
    attention_mask: Tensor  # added to the logits of attention to the mentions

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        batch_size: int,
        device: torch.device,
        is_visible: np.ndarray | bool = True,
    ) -> "MentionGrid":
        """`rows` has each mention's row. Only the visible mentions are attended to."""
        counts = np.bincount(rows, minlength=batch_size)
        is_filled = np.arange(max(1, counts.max())) < counts[:, None]
        visible = is_filled.copy()
        visible[is_filled] = is_visible
        attention_mask = torch.where(to_device(visible, device), 0.0, MASKED_LOGIT)[:, None, None]
        return cls(is_filled, to_device(np.flatnonzero(is_filled), device), attention_mask)

    def pad(self, values: Tensor) -> Tensor:
        """Turns [mention, width] into [row, mention, width], padded with zeros."""
        zeros = values.new_zeros(self.is_filled.size, values.shape[1])
        return zeros.index_copy(0, self.indices, values).unflatten(0, self.is_filled.shape)

    def unpad(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self.indices)


class EntityAttention(nn.Module):
    """A BERT layer whose keys may be other vectors. With `inner_width` 0, it has only attention."""

    def __init__(self, width: int, inner_width: int, dropout: float):
        super().__init__()
        self.heads = math.gcd(MAX_HEADS, width)
        self.dropout = Dropout(dropout)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.feed = None
        self.feed_norm = None
        if inner_width:
            self.feed = nn.Sequential(
                nn.Linear(width, inner_width), nn.GELU(), nn.Linear(inner_width, width)
            )
            self.feed_norm = nn.LayerNorm(width)

    @torch.no_grad()
    def initialise(self) -> None:
        """Makes it add a share of the mean of its memory. Random weights would pass nothing on."""
        width = len(self.out.weight)
        identity = torch.eye(width)
        self.key_value.weight[width:] += identity
        self.out.weight += INITIAL_OUTPUT_GAIN * identity

    def forward(self, x: Tensor, memory: Tensor, attention_mask: Tensor) -> Tensor:
        projections = self.query(x), *self.key_value(memory).chunk(2, dim=-1)
        q, k, v = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in projections)
        attended = F.scaled_dot_product_attention(q, k, v, attention_mask.to(q.dtype))
        x = self.norm(x + self.dropout(self.out(attended.transpose(1, 2).flatten(2))))
        if self.feed is None or self.feed_norm is None:
            return x
        return self.feed_norm(x + self.dropout(self.feed(x)))
