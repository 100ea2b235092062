"""The parts that the knowledge layers share: a batch's mentions as rows, and attention to them."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..neural.devices import send
from ..neural.transformer.attention import HIDDEN
from ..neural.transformer.layers import Dropout

HEADS, SHARE = 4, 0.5


class Grid(NamedTuple):
    """Mentions as [row, number]. Every row has room for one, so that all weights get a gradient."""

    real: np.ndarray
    places: Tensor  # of each mention, among all of those
    mask: Tensor  # what is added to the logits of attention to them

    @classmethod
    def of(
        cls, rows: np.ndarray, size: int, device: torch.device, seen: np.ndarray | bool = True
    ) -> "Grid":
        """Only those that are `seen` are attended to."""
        counts = np.bincount(rows, minlength=size)
        real = np.arange(max(1, counts.max())) < counts[:, None]
        visible = real.copy()
        visible[real] = seen
        mask = torch.where(send(visible, device), 0.0, HIDDEN)[:, None, None]
        return cls(real, send(np.flatnonzero(real), device), mask)

    def spread(self, values: Tensor) -> Tensor:
        """From [mention, width], with zeros between."""
        zeros = values.new_zeros(self.real.size, values.shape[1])
        return zeros.index_copy(0, self.places, values).unflatten(0, self.real.shape)

    def gather(self, values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, self.places)


class Attend(nn.Module):
    """A layer of BERT whose keys may be other vectors. With no `inner` width, only attention."""

    def __init__(self, width: int, inner: int, dropout: float):
        super().__init__()
        self.heads, self.dropout = math.gcd(HEADS, width), Dropout(dropout)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.feed = self.feed_norm = None
        if inner:
            self.feed = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
            self.feed_norm = nn.LayerNorm(width)

    @torch.no_grad()
    def initialise(self) -> None:
        """It starts out adding a share of the mean of what it sees. Noise would hand on nothing."""
        same = torch.eye(len(self.out.weight))
        self.key_value.weight[len(same) :] += same
        self.out.weight += SHARE * same

    def forward(self, x: Tensor, seen: Tensor, mask: Tensor) -> Tensor:
        projected = self.query(x), *self.key_value(seen).chunk(2, dim=-1)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in projected)
        mixed = F.scaled_dot_product_attention(q, k, v, mask.to(q.dtype)).transpose(1, 2).flatten(2)
        x = self.norm(x + self.dropout(self.out(mixed)))
        return self.feed_norm(x + self.dropout(self.feed(x))) if self.feed and self.feed_norm else x
