"""One layer of a transformer."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..devices import to_device
from .attention import ATTENTIONS, FullAttention
from .layers import ACTIVATIONS, Dropout, make_norm
from .model_config import ModelConfig
from .onednn_linear import Linear, linear
from .positions import apply_rotary

# What a network keeps between steps of decoding: a transformer's KV cache, or a recurrent
# network's states. The first axis of every tensor is the row.
LayerCache = dict[str, Tensor]


class SelectedSlots(NamedTuple):
    """The only slots whose outputs the last layer computes.

    Their queries are packed to the front of each attention block, so attention costs as much as
    the fullest block needs. The indices are computed on the CPU, so nothing waits for a GPU.
    """

    flat_indices: Tensor  # [selected], into the batch flattened to [row * slot]
    packed_indices: Tensor  # [selected], into the packed queries flattened to [row * query]
    query_slots: np.ndarray  # [row, query]: the slot that each packed query came from
    rows: np.ndarray  # [selected]

    @classmethod
    def of(cls, selected: np.ndarray, block_size: int, device: torch.device) -> "SelectedSlots":
        """`selected` is a boolean array of [row, slot]."""
        rows, length = selected.shape
        padded = np.pad(selected, ((0, 0), (0, -length % block_size)))
        blocks = padded.reshape(rows, -1, block_size)
        counts = blocks.sum(axis=2, keepdims=True)
        queries_per_block = max(1, int(counts.max()))
        is_real_query = np.arange(queries_per_block) < counts

        selected_first = np.argsort(~blocks, kind="stable")[..., :queries_per_block]
        block_starts = np.arange(0, length, block_size)[:, None]
        query_slots = (selected_first + block_starts).reshape(rows, -1)
        return cls(
            flat_indices=to_device(np.flatnonzero(selected), device),
            packed_indices=to_device(np.flatnonzero(is_real_query), device),
            query_slots=query_slots.clip(max=length - 1),
            rows=selected.nonzero()[0],
        )


class AttentionContext(NamedTuple):
    """What self-attention needs beside the hidden states."""

    mask: Tensor | None = None  # added to the logits, with any relative position bias
    rotary: tuple[Tensor, Tensor] | None = None  # `rotary_cos_sin` of the queries and of the keys
    past: LayerCache | None = None  # the KV cache, which the new keys and values are appended to


class Memory(NamedTuple):
    """An encoder's states, and the additive mask of their padding."""

    states: Tensor
    mask: Tensor | None


class CrossAttention(nn.Module):
    def __init__(self, config: ModelConfig, layer: int):
        super().__init__()
        self._cache_key = f"memory {layer}"
        self.heads = config.heads
        self.norm = make_norm(config)
        self.attention = FullAttention(config, layer)
        self.query = Linear(config.width, config.attention_width, bias=config.biases)
        self.key_value = Linear(config.width, 2 * config.attention_width, bias=config.biases)
        self.out = Linear(config.attention_width, config.width, bias=config.biases)

    def forward(self, x: Tensor, memory: Memory, past: LayerCache | None) -> Tensor:
        past = {} if past is None else past
        if self._cache_key not in past:
            past[self._cache_key] = self.key_value(memory.states)
        queries = self.query(self.norm(x))
        keys, values = past[self._cache_key].chunk(2, dim=-1)
        q, k, v = (_split_heads(part, self.heads) for part in (queries, keys, values))
        return self.out(_merge_heads(self.attention(q, k, v, memory.mask)))


class TransformerBlock(nn.Module):
    def __init__(self, config: ModelConfig, layer: int, decodes: bool = False):
        super().__init__()
        self.model_config = config
        self.layer = layer
        self.dropout = Dropout(config.dropout)
        self.qkv = Linear(config.width, 3 * config.attention_width, bias=config.biases)
        self.attention = ATTENTIONS[config.attention](config, layer)
        self.out = Linear(config.attention_width, config.width, bias=config.biases)
        self.cross = CrossAttention(config, layer) if decodes else None
        up_width = 2 * config.inner_width if config.gated else config.inner_width
        self.up = Linear(config.width, up_width, bias=config.biases)
        self.down = Linear(config.inner_width, config.width, bias=config.biases)
        input_is_normed = layer == 0 and config.norm_first and config.embedding_norm
        self.attention_norm = nn.Identity() if input_is_normed else make_norm(config)
        self.output_norm = make_norm(config)

    def forward(
        self,
        x: Tensor,
        context: AttentionContext,
        selected: SelectedSlots | None = None,
        memory: Memory | None = None,
        added: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Returns [row, slot, width], or [selected, width] at a fraction of the cost.

        `added` is added to the feed-forward layer's pre-activations. With it, that layer's
        activations are returned too.
        """
        config = self.model_config
        pre_norm = config.norm_first
        rows = None if selected is None else selected.rows

        attended = self._self_attention(
            self.attention_norm(x) if pre_norm else x, context, selected
        )
        x = _select(x, selected) + self.dropout(self.out(attended), rows)
        if self.cross is not None:
            x = x + self.dropout(self.cross(x, memory, context.past))
        if not pre_norm:
            x = self.attention_norm(x)

        inner = self.up(self.output_norm(x) if pre_norm else x)
        gate = None
        if config.gated:
            inner, gate = inner.chunk(2, dim=-1)
        if added is not None:
            inner = inner + _select(added, selected)
        inner = ACTIVATIONS[config.activation](inner)
        if gate is not None:
            inner = inner * gate
        x = x + self.dropout(self.down(inner), rows)
        if not pre_norm:
            x = self.output_norm(x)
        return x if added is None else (x, inner)

    def _self_attention(
        self, x: Tensor, context: AttentionContext, selected: SelectedSlots | None
    ) -> Tensor:
        if selected is None:
            queries, keys, values = self.qkv(x).chunk(3, dim=-1)
            return self._attend(queries, keys, values, context)

        # Every slot is a key, but only the selected slots are queries.
        width = self.model_config.attention_width
        query_weight, key_value_weight = self.qkv.weight.split([width, 2 * width])
        query_bias = key_value_bias = None
        if self.model_config.biases:
            query_bias, key_value_bias = self.qkv.bias.split([width, 2 * width])
        keys, values = linear(x, key_value_weight, key_value_bias).chunk(2, dim=-1)
        queries = linear(_select(x, selected), query_weight, query_bias)
        packed = queries.new_zeros(selected.query_slots.size, width)
        packed = packed.index_copy(0, selected.packed_indices, queries)
        attended = self._attend(packed.view(len(x), -1, width), keys, values, context)
        return attended.flatten(0, 1).index_select(0, selected.packed_indices)

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, context: AttentionContext
    ) -> Tensor:
        config = self.model_config
        q, k, v = (_split_heads(part, config.heads) for part in (queries, keys, values))
        if context.rotary is not None:
            query_cos_sin, key_cos_sin = context.rotary
            q = apply_rotary(q, query_cos_sin, config.interleaved)
            k = apply_rotary(k, key_cos_sin, config.interleaved)
        if context.past is not None:
            k = _append_to_cache(context.past, f"keys {self.layer}", k)
            v = _append_to_cache(context.past, f"values {self.layer}", v)
        return _merge_heads(self.attention(q, k, v, context.mask))


def cached_length(past: LayerCache | None) -> int:
    """The number of tokens in a transformer's KV cache."""
    return past["keys 0"].shape[2] if past else 0


def _append_to_cache(past: LayerCache, key: str, new: Tensor) -> Tensor:
    past[key] = torch.cat([past[key], new], dim=2) if key in past else new
    return past[key]


def _select(x: Tensor, selected: SelectedSlots | None) -> Tensor:
    return x if selected is None else x.flatten(0, 1).index_select(0, selected.flat_indices)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """From [row, slot, width] to [row, head, slot, head width]."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def _merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)
