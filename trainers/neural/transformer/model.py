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
from .blocks import LayerCache, Memory, TransformerBlock, cached_length
from .layers import Dropout, make_norm
from .masks import AttentionContext, AttentionPlan
from .model_config import ROTARY_BASE, ModelConfig
from .packing import Packing
from .positions import Sinusoids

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
        """Runs the layers on `x`, and returns the last states. Both are [row, slot, width].

        With `selected`, booleans of [row, slot], it returns only those states, in reading order.
        Rows that continue from a KV cache, `past`, must have no padding.
        """
        config = self.model_config
        packing = Packing.of(layout.real, x.device)
        plan = AttentionPlan(self, layout, x.device, None if past is None else cached_length(past))

        @cache  # Most layers share their context.
        def shared_context(window: int, rotary_base: float, selects: bool) -> AttentionContext:
            return plan.context(window, rotary_base, selected if selects else None)

        def context_of(layer: int) -> AttentionContext:
            window = config.windows[layer] if config.windows else 0
            rotary_base = config.rotary_bases[layer] if config.rotary_bases else ROTARY_BASE
            is_last = layer == len(self.blocks) - 1
            return shared_context(window, rotary_base, is_last and selected is not None)

        def run_on_rows(layer: int, x: Tensor, added: Tensor | None = None) -> Any:
            context = context_of(layer)
            added = None if added is None else packing.pack(added)
            output = self.blocks[layer](packing.pack(x), context, past, memory, added)
            if context.selected is not None:
                return output
            return packing.pad(output) if added is None else tuple(map(packing.pad, output))

        x = self.dropout(packing.pack(x), np.arange(len(x)).repeat(layout.lengths))
        if around:
            x = packing.pad(x)
            for layer in range(len(self.blocks)):
                x = around(layer, x, partial(run_on_rows, layer))
            x = packing.pack(x) if selected is None else x
        else:
            for layer, block in enumerate(self.blocks):
                x = block(x, context_of(layer), past, memory)
        if self.final_norm is not None:
            x = self.dropout(self.final_norm(x), context_of(len(self.blocks) - 1).rows)
        return packing.pad(x) if selected is None else x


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
