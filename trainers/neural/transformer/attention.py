"""Full attention, and two kinds whose cost grows only as fast as the length.

Each takes queries, keys and values as [row, head, slot, width], and a mask to add to the logits.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..devices import send
from .layers import Dropout
from .model_config import ModelConfig

HIDDEN = -1e9  # finite, so that a query that sees nothing gives no NaN


class FullAttention(nn.Module):
    def __init__(self, shape: ModelConfig, layer: int):
        super().__init__()
        self.dropout = Dropout(shape.dropout)
        self.scale = (shape.attention_width // shape.heads) ** -0.5 if shape.scaled else 1.0

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        return self.attend(q, k, v, mask)

    def attend(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, few_queries: bool = False
    ) -> Tensor:
        # On a CPU, torch's fused attention has no dropout, and is slow on a few queries at a time.
        if q.is_cpu and (self.dropout.rate or few_queries):
            logits = q * self.scale @ k.mT
            return self.dropout((logits if mask is None else logits.add_(mask)).softmax(-1)) @ v
        return F.scaled_dot_product_attention(q, k, v, mask, self.dropout.rate, scale=self.scale)


class LinformerAttention(FullAttention):
    """Keys and values are projected along the length (Wang et al. 2020). It masks padding only."""

    def __init__(self, shape: ModelConfig, layer: int):
        super().__init__(shape, layer)
        # Each starts as the mean of a stretch of the text, so that a head can look near itself.
        stretches = torch.arange(shape.length) * shape.attention_size // shape.length
        means = F.normalize(F.one_hot(stretches, shape.attention_size).T.float(), p=1)
        self.keys, self.values = nn.Parameter(means.contiguous()), nn.Parameter(means.contiguous())

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        def project(matrix: Tensor, x: Tensor) -> Tensor:
            own = matrix[None, :, : x.shape[2]].expand(len(x), -1, -1)
            own = own if mask is None else own * (mask[:, 0] == 0)
            return (
                (own @ x.transpose(1, 2).flatten(2)).unflatten(2, (x.shape[1], -1)).transpose(1, 2)
            )

        return super().forward(q, project(self.keys, k), project(self.values, v), None)


class BigBirdAttention(FullAttention):
    """A block of queries sees itself, its neighbours, the global blocks and some random ones.

    The first blocks are global, and see everything (Zaheer et al. 2020). It masks padding only.
    Queries stand in every slot, or else equally many stand for each block.
    """

    GLOBAL, WINDOW, RANDOM = 2, 3, 3

    def __init__(self, shape: ModelConfig, layer: int):
        super().__init__(shape, layer)
        self.size = shape.attention_size
        # [query block, key block], with -1 for none. Each layer's is the same for good.
        count, random = -(-shape.length // self.size), np.random.RandomState(layer)
        self.plan = np.full((count, self.GLOBAL + self.WINDOW + self.RANDOM), -1)
        for block, seen in enumerate(self.plan):
            near = range(max(0, block - self.WINDOW // 2), block + self.WINDOW // 2 + 1)
            fixed = sorted({*range(self.GLOBAL), *near})
            others = random.permutation(np.setdiff1d(np.arange(count), fixed))[: self.RANDOM]
            seen[: len(fixed) + len(others)] = [*fixed, *others]

    def forward(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        (rows, heads, length, width), asked = k.shape, q.shape[2]
        count = -(-length // self.size)
        each = self.size if asked == length else asked // count

        def attend_to_all(queries: Tensor, few_queries: bool) -> Tensor:
            # With dropout a block at a time, so that no query's place depends on other rows.
            pieces = queries.split(each, dim=2) if self.dropout.rate else [queries]
            return torch.cat([self.attend(p, k, v, mask, few_queries) for p in pieces], dim=2)

        if count <= self.GLOBAL:
            return attend_to_all(q, False)
        plan = self.plan[self.GLOBAL : count]
        absent = ((plan < 0) | (plan >= count)).repeat(self.size, axis=1)
        wanted = send(plan.clip(0, count - 1).ravel(), q.device)

        def blocks(x: Tensor, size: int) -> Tensor:  # [row and head, block, slot, width]
            spare = count * size - x.shape[2]
            return (F.pad(x, (0, 0, 0, spare)) if spare else x).reshape(-1, count, size, width)

        def seen(x: Tensor) -> Tensor:
            return (
                blocks(x, self.size).index_select(1, wanted).view(len(rest), len(plan), -1, width)
            )

        firsts, rest = blocks(q, each).split([self.GLOBAL, len(plan)], dim=1)
        everywhere = attend_to_all(firsts.reshape(rows, heads, -1, width), True)
        mask = q.new_zeros(rows, length) if mask is None else mask[:, 0, 0]
        mask = F.pad(mask, (0, -length % self.size), value=HIDDEN).view(rows, count, -1)
        mask = mask.index_select(1, wanted).view(rows, len(plan), -1)
        mask = mask.masked_fill(send(absent, q.device), HIDDEN).repeat_interleave(heads, dim=0)
        near = self.attend(rest, seen(k), seen(v), mask[:, :, None], True)
        return torch.cat([everywhere, near.reshape(rows, heads, -1, width)], dim=2)[:, :, :asked]


ATTENTIONS = {"full": FullAttention, "linformer": LinformerAttention, "bigbird": BigBirdAttention}
