"""One compact transformer, which a `ModelConfig` makes BERT, ModernBERT, GPT or half of T5.

Layouts are on the CPU, wherever the weights are.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..batches import Layout
from ..devices import to_device
from .attention import MASKED_LOGIT
from .blocks import (
    AttentionContext,
    LayerCache,
    Memory,
    SelectedSlots,
    TransformerBlock,
    cached_length,
)
from .layers import Dropout, make_norm
from .model_config import ROTARY_BASE, ModelConfig
from .positions import Sinusoids, relative_buckets, rotary_cos_sin

# A hook that is called in place of each layer, with the layer's index, its input, and a function
# that runs the layer. That function takes the input and, optionally, the block's `added`.
LayerHook = Callable[[int, Tensor, Callable[..., Any]], Tensor]


def additive_mask(visible: np.ndarray, device: torch.device) -> Tensor | None:
    """From booleans of [row, query, key] to what is added to each head's logits."""
    if visible.all():
        return None
    return torch.where(to_device(visible, device), 0.0, MASKED_LOGIT)[:, None]


class Stack(nn.Module):
    """The layers without embeddings. One that `decodes` is causal, and has cross-attention."""

    def __init__(self, config: ModelConfig, decodes: bool = False):
        super().__init__()
        self.model_config = config
        self.decodes = decodes
        self.dropout = Dropout(config.dropout)
        layers = config.decoder_layers if decodes else config.layers
        self.blocks = nn.ModuleList(
            TransformerBlock(config, layer, decodes) for layer in range(layers)
        )
        is_relative = "relative" in config.positions
        self.relative = nn.Embedding(config.buckets[0], config.heads) if is_relative else None
        self.final_norm = make_norm(config) if config.norm_first else None

    def read(
        self,
        x: Tensor,
        layout: Layout,
        selected: np.ndarray | None = None,
        memory: Memory | None = None,
        around: LayerHook | None = None,
        past: LayerCache | None = None,
    ) -> Tensor:
        """Runs the layers on `x`, and returns the last states as [row, slot, width].

        With `selected`, booleans of [row, slot], it returns only those states, in reading order.
        Rows that continue from a KV cache, `past`, must have no padding.
        """
        config = self.model_config
        x = self.dropout(x)
        device = x.device
        past_length = cached_length(past)
        final_slots = None
        if selected is not None:
            block_size = config.attention_size if config.attention == "bigbird" else x.shape[1]
            final_slots = SelectedSlots.of(selected, block_size, device)

        @cache  # Most layers share their context.
        def context_for(window: int, rotary_base: float, selects: bool) -> AttentionContext:
            query_slots = final_slots.query_slots if selects and final_slots else None
            context = self._context(layout, query_slots, window, rotary_base, past_length, device)
            return context._replace(past=past)

        def run_layer(layer: int, x: Tensor, added: Tensor | None = None) -> Tensor:
            window = config.windows[layer] if config.windows else 0
            rotary_base = config.rotary_bases[layer] if config.rotary_bases else ROTARY_BASE
            slots = final_slots if layer == len(self.blocks) - 1 else None
            context = context_for(window, rotary_base, selects=slots is not None)
            return self.blocks[layer](x, context, slots, memory, added)

        for layer in range(len(self.blocks)):
            x = around(layer, x, partial(run_layer, layer)) if around else run_layer(layer, x)
        if self.final_norm is None:
            return x
        return self.dropout(self.final_norm(x), None if final_slots is None else final_slots.rows)

    def _context(
        self,
        layout: Layout,
        query_slots: np.ndarray | None,
        window: int,
        rotary_base: float,
        past_length: int,
        device: torch.device,
    ) -> AttentionContext:
        """The mask and rotary angles for the queries in `query_slots`, or else in every slot."""
        config = self.model_config
        new_positions = _positions(layout) + past_length
        query_positions = key_positions = new_positions
        if past_length:
            key_positions = np.arange(past_length + new_positions.shape[1])[None]
        visible = layout.real[:, None] if layout.visible is None else layout.visible
        if query_slots is not None:
            rows = np.arange(len(query_slots))[:, None]
            query_positions = np.broadcast_to(key_positions, layout.ids.shape)[rows, query_slots]
            if layout.visible is not None:
                visible = visible[rows, query_slots]

        @cache
        def offsets() -> np.ndarray:  # [row, query, key], which is large and not always needed
            return key_positions[:, None] - query_positions[:, :, None]

        if window:
            visible = visible & (np.abs(offsets()) <= window)
        if self.decodes or config.causal:
            is_earlier = offsets() <= 0
            # Padding comes last, so a causal mask already keeps it from every real query.
            visible = is_earlier if layout.visible is None else is_earlier & visible
        mask = additive_mask(visible, device)

        if self.relative is not None:
            buckets = relative_buckets(offsets(), config, causal=self.decodes)
            bias = self.relative(to_device(buckets, device)).permute(0, 3, 1, 2)
            mask = bias if mask is None else mask + bias
        if config.positions != "rotary":
            return AttentionContext(mask)
        # Keys in the cache are already rotated, so only the new ones need angles.
        for_queries = rotary_cos_sin(torch.from_numpy(query_positions), config, rotary_base)
        for_keys = rotary_cos_sin(torch.from_numpy(new_positions), config, rotary_base)
        return AttentionContext(
            mask, rotary=(to_device(for_queries, device), to_device(for_keys, device))
        )


class Transformer(Stack):
    """The layers, and the embeddings before them."""

    def __init__(self, config: ModelConfig):
        super().__init__(config)
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = None
        if "learned" in config.positions:
            self.positions = nn.Embedding(config.first_position + config.length, config.width)
        elif config.positions == "sinusoidal":
            self.positions = Sinusoids(config.length, config.width)
        self.segments = nn.Embedding(config.segments, config.width) if config.segments else None
        self.norm = make_norm(config) if config.embedding_norm else nn.Identity()

    def forward(
        self, layout: Layout, selected: np.ndarray | None = None, past: LayerCache | None = None
    ) -> Tensor:
        x = self.place(self.look_up(layout.ids), layout, cached_length(past))
        return self.read(x, layout, selected, past=past)

    def look_up(self, ids: np.ndarray) -> Tensor:
        return self.tokens(to_device(ids, self.tokens.weight.device))

    def place(self, x: Tensor, layout: Layout, past_length: int = 0) -> Tensor:
        """Adds the position and segment embeddings to the token embeddings, and normalises."""
        config = self.model_config
        embeddings = []
        if self.positions is not None:
            positions = to_device(
                _positions(layout) + past_length + config.first_position, x.device
            )
            embeddings.append(F.embedding(positions, self.positions.weight))
        if self.segments is not None:
            if layout.segments is None or config.segments == 1:
                embeddings.append(self.segments.weight[0])
            else:
                embeddings.append(self.segments(to_device(layout.segments, x.device)))
        if embeddings:
            # They are often the same for all rows, so it is cheaper to sum them first.
            x = x + sum(embeddings[1:], start=embeddings[0])
        return self.norm(x)


def _positions(layout: Layout) -> np.ndarray:
    return np.arange(layout.ids.shape[1])[None] if layout.positions is None else layout.positions
