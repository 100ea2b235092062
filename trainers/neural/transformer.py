"""A compact transformer encoder with BERT's layout: learned positions, and norms after each sum."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .devices import send

NORM_EPSILON = 1e-12
INIT_STD = 0.02


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    vocabulary: int
    length: int
    dropout: float = 0.0


class Dropout(nn.Module):
    """On a CPU, torch's own dropout takes as long as a small layer's matrix products.

    This one cuts four 16-bit draws from each random number, so its rate is a multiple of 2^-16.
    """

    def __init__(self, rate: float):
        super().__init__()
        self.dropped = min(round(rate * 2**16), 2**16 - 1)

    @property
    def rate(self) -> float:
        return self.dropped / 2**16 if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return F.dropout(x, self.rate)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape).to(x.dtype)
        return x * draws.ge_(self.dropped - 2**15).mul_(2**16 / (2**16 - self.dropped))


class Wanted(NamedTuple):
    """The positions whose states are read. Worked out on the CPU, so a GPU is never waited for."""

    places: Tensor  # among all positions of the batch
    # Each row's queries move to its front, so attention pays for the fullest row only.
    slots: Tensor
    most: int

    @classmethod
    def of(cls, wanted: Tensor, device: torch.device) -> "Wanted":
        per_row = wanted.sum(dim=1, keepdim=True)
        most = max(1, int(per_row.max()))
        masks = wanted, torch.arange(most) < per_row
        places, slots = (send(mask.flatten().nonzero()[:, 0], device) for mask in masks)
        return cls(places, slots, most)


class Block(nn.Module):
    def __init__(self, shape: Shape):
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.attention_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.output_norm = nn.LayerNorm(width, NORM_EPSILON)
        self.dropout = Dropout(shape.dropout)

    def forward(self, x: Tensor, mask: Tensor | None, wanted: Wanted | None = None) -> Tensor:
        """[row, position, width], or [wanted positions, width] at a fraction of the cost."""
        rows, _, width = x.shape
        if wanted is None:
            queries, keys, values = self.qkv(x).chunk(3, dim=-1)
            attended = self.attend(queries, keys, values, mask)
        else:
            weight, bias = (p.split([width, 2 * width]) for p in (self.qkv.weight, self.qkv.bias))
            keys, values = F.linear(x, weight[1], bias[1]).chunk(2, dim=-1)
            places, slots, most = wanted
            x = x.flatten(0, 1).index_select(0, places)
            asked = F.linear(x, weight[0], bias[0])
            queries = asked.new_zeros(rows * most, width).index_copy(0, slots, asked)
            attended = self.attend(queries.view(rows, most, width), keys, values, mask)
            attended = attended.flatten(0, 1).index_select(0, slots)
        x = self.attention_norm(x + self.dropout(self.out(attended)))
        return self.output_norm(x + self.dropout(self.down(F.gelu(self.up(x)))))

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (
            t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in (queries, keys, values)
        )
        if self.dropout.rate and q.is_cpu:  # where torch has no fused attention with dropout
            logits = q / math.sqrt(q.shape[-1]) @ k.mT
            mixed = self.dropout((logits if mask is None else logits.add_(mask)).softmax(-1)) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, self.dropout.rate)
        return mixed.transpose(1, 2).flatten(2)


class Transformer(nn.Module):
    def __init__(self, shape: Shape):
        super().__init__()
        self.shape = shape
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.length, shape.width)
        self.segments = nn.Embedding(2, shape.width)
        self.norm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.dropout = Dropout(shape.dropout)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))

    def forward(self, ids: Tensor, lengths: Tensor, wanted: Tensor) -> Tensor:
        """The last layer's states where `wanted` [row, position] is true, in reading order.

        The arguments are on the CPU, wherever the weights are.
        """
        length, device = ids.shape[1], self.tokens.weight.device
        x = self.tokens(send(ids, device))
        x = self.dropout(self.norm(x + (self.positions.weight[:length] + self.segments.weight[0])))
        padding, mask = (torch.arange(length) >= lengths[:, None])[:, None, None], None
        if padding.any():
            mask = send(torch.zeros(padding.shape).masked_fill(padding, -math.inf), device)
        for block in self.blocks:
            x = block(x, mask, Wanted.of(wanted, device) if block is self.blocks[-1] else None)
        return x
