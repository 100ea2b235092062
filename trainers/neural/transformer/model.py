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
from ..devices import send
from .attention import HIDDEN
from .blocks import AttentionContext, LayerCache, Memory, SelectedSlots, TransformerBlock
from .layers import Dropout, norm_of
from .model_config import ROTARY_BASE, ModelConfig
from .positions import Sinusoids, relative_buckets, rotary_cos_sin

# Stands in for each layer. It is given the layer's number, its input, and the layer as a function
# of that input and of what may be `added` in it.
Around = Callable[[int, Tensor, Callable[..., Any]], Tensor]


def additive_mask(visible: np.ndarray, device: torch.device) -> Tensor | None:
    """From [row, query, key] to what is added to each head's logits."""
    return None if visible.all() else torch.where(send(visible, device), 0.0, HIDDEN)[:, None]


class Stack(nn.Module):
    """The layers, from vectors to vectors. One that `decodes` looks back only, and at a memory."""

    def __init__(self, shape: ModelConfig, decodes: bool = False):
        super().__init__()
        self.model_config, self.decodes, self.dropout = shape, decodes, Dropout(shape.dropout)
        layers = shape.decoder_layers if decodes else shape.layers
        self.blocks = nn.ModuleList(
            TransformerBlock(shape, layer, decodes) for layer in range(layers)
        )
        is_relative = "relative" in shape.positions
        self.relative = nn.Embedding(shape.buckets[0], shape.heads) if is_relative else None
        self.final_norm = norm_of(shape) if shape.norm_first else None

    def read(
        self,
        x: Tensor,
        layout: Layout,
        wanted: np.ndarray | None = None,
        memory: Memory | None = None,
        around: Around | None = None,
        past: LayerCache | None = None,
    ) -> Tensor:
        """[row, slot, width], or only the states where `wanted` is true, in reading order.

        Rows that go on from a `past` have no padding.
        """
        shape, x = self.model_config, self.dropout(x)
        size = shape.attention_size if shape.attention == "bigbird" else x.shape[1]
        seen = _seen(past)
        few = None if wanted is None else SelectedSlots.of(wanted, size, x.device)

        @cache
        def view(window: int, base: float, is_last: bool) -> AttentionContext:
            slots = few.slots if is_last and few else None
            return self._view(layout, slots, window, base, x.device, seen)._replace(past=past)

        def run(layer: int, x: Tensor, added: Tensor | None = None) -> Any:
            window = shape.windows[layer] if shape.windows else 0
            base = shape.rotary_bases[layer] if shape.rotary_bases else ROTARY_BASE
            is_last = few is not None and layer == len(self.blocks) - 1
            own = view(window, base, is_last)
            return self.blocks[layer](x, own, few if is_last else None, memory, added)

        for layer in range(len(self.blocks)):
            x = around(layer, x, partial(run, layer)) if around else run(layer, x)
        if self.final_norm is None:
            return x
        return self.dropout(self.final_norm(x), None if few is None else few.rows)

    def _view(
        self,
        layout: Layout,
        slots: np.ndarray | None,
        window: int,
        base: float,
        device: torch.device,
        seen: int,
    ) -> AttentionContext:
        """For the queries in these `slots` of each row, or in all, after so many were `seen`."""
        fresh = queries = _positions(layout) + seen
        keys = np.arange(seen + fresh.shape[1])[None] if seen else fresh
        visible = layout.real[:, None] if layout.visible is None else layout.visible
        if slots is not None:
            rows = np.arange(len(slots))[:, None]
            queries = np.broadcast_to(keys, layout.ids.shape)[rows, slots]
            visible = visible if layout.visible is None else visible[rows, slots]
        offsets = cache(lambda: keys[:, None] - queries[:, :, None])
        if window:
            visible = visible & (np.abs(offsets()) <= window)
        if self.decodes or self.model_config.causal:  # padding comes last, so no real query sees it
            visible = (offsets() <= 0) & (layout.visible is None or visible)
        mask, turns = additive_mask(visible, device), None
        if self.relative is not None:
            buckets = send(relative_buckets(offsets(), self.model_config, self.decodes), device)
            bias = self.relative(buckets).permute(0, 3, 1, 2)
            mask = bias if mask is None else mask + bias
        if self.model_config.positions == "rotary":
            a, b = (
                rotary_cos_sin(torch.from_numpy(p), self.model_config, base)
                for p in (queries, fresh)
            )
            turns = send(a, device), send(b, device)
        return AttentionContext(mask, turns)


class Transformer(Stack):
    """The layers, and the embeddings before them."""

    def __init__(self, shape: ModelConfig):
        super().__init__(shape)
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = None
        if "learned" in shape.positions:
            self.positions = nn.Embedding(shape.first_position + shape.length, shape.width)
        elif shape.positions == "sinusoidal":
            self.positions = Sinusoids(shape.length, shape.width)
        self.segments = nn.Embedding(shape.segments, shape.width) if shape.segments else None
        self.norm = norm_of(shape) if shape.embedding_norm else nn.Identity()

    def forward(
        self, layout: Layout, wanted: np.ndarray | None = None, past: LayerCache | None = None
    ) -> Tensor:
        x = self.place(self.look_up(layout.ids), layout, _seen(past))
        return self.read(x, layout, wanted, past=past)

    def look_up(self, ids: np.ndarray) -> Tensor:
        return self.tokens(send(ids, self.tokens.weight.device))

    def place(self, x: Tensor, layout: Layout, seen: int = 0) -> Tensor:
        """Adds positions and segments to the tokens' vectors."""
        added = []
        if self.positions is not None:
            positions = send(_positions(layout) + seen + self.model_config.first_position, x.device)
            added.append(F.embedding(positions, self.positions.weight))
        if self.segments is not None and (
            layout.segments is None or self.model_config.segments == 1
        ):
            added.append(self.segments.weight[0])
        elif self.segments is not None:
            added.append(self.segments(send(np.asarray(layout.segments), x.device)))
        return self.norm(x + sum(added[1:], added[0]) if added else x)


def _seen(past: LayerCache | None) -> int:
    return past["keys 0"].shape[2] if past else 0


def _positions(layout: Layout) -> np.ndarray:
    return np.arange(layout.ids.shape[1])[None] if layout.positions is None else layout.positions
