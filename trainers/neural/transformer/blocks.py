"""One layer of a transformer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import send
from .attention import ATTENTIONS, FullAttention
from .layers import ACTIVATIONS, Dropout, norm_of
from .model_config import ModelConfig
from .onednn_linear import Linear, linear
from .positions import apply_rotary

# What a network keeps of the text that it has read, so as to go on from there. Rows come first.
LayerCache = dict[str, Tensor]


class SelectedSlots(NamedTuple):
    """The slots whose states are read. Worked out on the CPU, so a GPU is never waited for."""

    places: Tensor  # among all slots of the batch
    # A block's queries move to its front, so attention pays for the fullest block only.
    fronts: Tensor
    slots: np.ndarray  # [row, query]: where each came from
    rows: np.ndarray  # of the places

    @classmethod
    def of(cls, wanted: np.ndarray, block: int, device: torch.device) -> "SelectedSlots":
        rows, length = wanted.shape
        blocks = np.pad(wanted, ((0, 0), (0, -length % block))).reshape(rows, -1, block)
        counts = blocks.sum(axis=2, keepdims=True)
        most = max(1, int(counts.max()))
        flags = wanted, np.arange(most) < counts
        places, fronts = (send(np.flatnonzero(each), device) for each in flags)
        slots = np.argsort(~blocks, kind="stable")[..., :most] + np.c_[0:length:block]
        slots = slots.reshape(rows, -1).clip(max=length - 1)
        return cls(places, fronts, slots, wanted.nonzero()[0])


class AttentionContext(NamedTuple):
    """What a layer's queries may see, and for rotary positions their turns and the keys'."""

    mask: Tensor | None = None
    turns: tuple[Tensor, Tensor] | None = None
    past: LayerCache | None = (
        None  # the keys and values before these slots, which theirs are added to
    )


class Memory(NamedTuple):
    """An encoder's states, and the mask of their padding."""

    states: Tensor
    mask: Tensor | None


def _heads(x: Tensor, heads: int) -> Tensor:
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


class CrossAttention(nn.Module):
    def __init__(self, shape: ModelConfig, layer: int):
        super().__init__()
        self._name = f"memory {layer}"
        self.heads, self.norm, self.attention = shape.heads, norm_of(shape), FullAttention(shape, 0)
        self.query = Linear(shape.width, shape.attention_width, shape.biases)
        self.key_value = Linear(shape.width, 2 * shape.attention_width, shape.biases)
        self.out = Linear(shape.attention_width, shape.width, shape.biases)

    def forward(self, x: Tensor, memory: Memory, past: LayerCache | None) -> Tensor:
        past = {} if past is None else past
        if self._name not in past:
            past[self._name] = self.key_value(memory.states)
        projected = self.query(self.norm(x)), *past[self._name].chunk(2, dim=-1)
        mixed = self.attention(*(_heads(each, self.heads) for each in projected), memory.mask)
        return self.out(mixed.transpose(1, 2).flatten(2))


class TransformerBlock(nn.Module):
    def __init__(self, shape: ModelConfig, layer: int, decodes: bool = False):
        super().__init__()
        self.model_config, self.layer, self.dropout = shape, layer, Dropout(shape.dropout)
        self.qkv = Linear(shape.width, 3 * shape.attention_width, shape.biases)
        self.attention = ATTENTIONS[shape.attention](shape, layer)
        self.out = Linear(shape.attention_width, shape.width, shape.biases)
        self.cross = CrossAttention(shape, layer) if decodes else None
        self.up = Linear(shape.width, (1 + shape.gated) * shape.inner_width, shape.biases)
        self.down = Linear(shape.inner_width, shape.width, shape.biases)
        just_normed = layer == 0 and shape.norm_first and shape.embedding_norm
        self.attention_norm = nn.Identity() if just_normed else norm_of(shape)
        self.output_norm = norm_of(shape)

    def forward(
        self,
        x: Tensor,
        view: AttentionContext,
        wanted: SelectedSlots | None = None,
        memory: Memory | None = None,
        added: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """[row, slot, width], or [wanted slots, width] at a fraction of the cost.

        What is `added` joins the feed-forward layer's inner sums. Its inner states then come too.
        """
        before, rows = self.model_config.norm_first, None if wanted is None else wanted.rows

        def own(values: Tensor) -> Tensor:
            return values if wanted is None else values.flatten(0, 1).index_select(0, wanted.places)

        attended = self.attend(self.attention_norm(x) if before else x, view, wanted)
        x = own(x) + self.dropout(self.out(attended), rows)
        if self.cross is not None:
            x = x + self.dropout(self.cross(x, memory, view.past))
        x = x if before else self.attention_norm(x)
        sums = self.up(self.output_norm(x) if before else x)
        sums, gate = sums.chunk(2, dim=-1) if self.model_config.gated else (sums, None)
        inner = ACTIVATIONS[self.model_config.activation](
            sums if added is None else sums + own(added)
        )
        inner = inner if gate is None else inner * gate
        x = x + self.dropout(self.down(inner), rows)
        x = x if before else self.output_norm(x)
        return x if added is None else (x, inner)

    def attend(self, x: Tensor, view: AttentionContext, wanted: SelectedSlots | None) -> Tensor:
        if wanted is None:
            return self._mix(*self.qkv(x).chunk(3, dim=-1), view=view)
        width = self.model_config.attention_width
        weights = self.qkv.weight.split([width, 2 * width])
        biases = (
            self.qkv.bias.split([width, 2 * width]) if self.model_config.biases else (None, None)
        )
        keys, values = linear(x, weights[1], biases[1]).chunk(2, dim=-1)
        asked = linear(x.flatten(0, 1).index_select(0, wanted.places), weights[0], biases[0])
        queries = asked.new_zeros(wanted.slots.size, width).index_copy(0, wanted.fronts, asked)
        attended = self._mix(queries.view(len(x), -1, width), keys, values, view=view)
        return attended.flatten(0, 1).index_select(0, wanted.fronts)

    def _mix(self, *projected: Tensor, view: AttentionContext) -> Tensor:
        q, k, v = (_heads(each, self.model_config.heads) for each in projected)
        if view.turns is not None:
            q = apply_rotary(q, view.turns[0], self.model_config.interleaved)
            k = apply_rotary(k, view.turns[1], self.model_config.interleaved)
        if (past := view.past) is not None:
            k, v = (
                torch.cat([past[name], own], dim=2) if name in past else own
                for name, own in ((f"keys {self.layer}", k), (f"values {self.layer}", v))
            )
            past |= {f"keys {self.layer}": k, f"values {self.layer}": v}
        return self.attention(q, k, v, view.mask).transpose(1, 2).flatten(2)
