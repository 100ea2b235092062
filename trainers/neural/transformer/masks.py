"""Who attends to whom in each group of texts. Whatever is quadratic is made on the device."""

import math
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from .. import noise
from ..batches import Layout
from ..devices import to_device
from .attention import MASKED_LOGIT
from .model_config import ModelConfig
from .packing import TextGrids, Texts, ranks
from .positions import relative_buckets, rotary_cos_sin


class GroupContext(NamedTuple):
    mask: Tensor | None  # added to the logits, with any relative position bias
    rotary: tuple[Tensor, Tensor] | None  # `rotary_cos_sin` of the queries and of the keys
    randomness: noise.StepRandomness | None  # for dropout, with a key for each text


class AttentionContext(NamedTuple):
    """What a layer needs to know of the batch, beside its states."""

    queries: TextGrids
    keys: TextGrids
    groups: list[GroupContext]
    rows: np.ndarray  # [query]
    selected: Tensor | None = None  # the tokens that are queries, unless all are

    def select(self, tokens: Tensor) -> Tensor:
        return tokens if self.selected is None else tokens.index_select(0, self.selected)


class AttentionPlan:
    """Makes the contexts for one pass of a batch through a stack of layers."""

    def __init__(self, stack: nn.Module, layout: Layout, device: torch.device, past: int | None):
        """`past` is the length of the KV cache, if there is one."""
        config = cast(ModelConfig, stack.model_config)
        self._stack, self._config, self._layout, self._device = stack, config, layout, device
        self._past = past or 0
        self._is_causal = config.causal or bool(stack.decodes)
        # A cache, cross-attention and sparse attention all go by the batch's rows.
        keeps_rows = past is not None or stack.decodes or config.attention != "full"
        texts = self._texts = Texts.whole_rows(layout) if keeps_rows else Texts.of(layout, device)
        self._owners, self._slots = texts.text_of_token, texts.slot_of_token
        sizes = np.full_like(texts.lengths, layout.ids.shape[1]) if keeps_rows else texts.lengths
        self._keys = TextGrids.of(texts, self._owners, self._slots, sizes, device)

    def context(
        self, window: int, rotary_base: float, selected: np.ndarray | None
    ) -> AttentionContext:
        """`selected` flags the slots that are queries, as [row, slot]. By default all are."""
        texts, keys, device = self._texts, self._keys, self._device
        queries, tokens, indices = keys, slice(None), None
        query_slots: list[np.ndarray] = [np.arange(width)[None] for _, width in keys.shapes]
        if selected is not None:
            tokens = np.flatnonzero(selected[self._layout.real])
            indices = to_device(tokens, device)
            queries = self._query_grids(tokens)
            query_slots = queries.arrays(self._slots[tokens])
        groups = [
            self._group_context(group, slots, window, rotary_base, selects=selected is not None)
            for group, slots in enumerate(query_slots)
        ]
        return AttentionContext(queries, keys, groups, texts.rows[self._owners[tokens]], indices)

    def _query_grids(self, tokens: np.ndarray) -> TextGrids:
        """They move to the front of their text, or under BigBird to the front of their block."""
        owners, text_count = self._owners[tokens], len(self._texts.rows)
        if self._config.attention != "bigbird":
            sizes = np.bincount(owners, minlength=text_count)
            return TextGrids.of(self._texts, owners, ranks(owners), sizes, self._device)
        block_size, length = self._config.attention_size, self._layout.ids.shape[1]
        blocks, block_count = self._slots[tokens] // block_size, math.ceil(length / block_size)
        in_block = ranks(owners * block_count + blocks)
        room = in_block.max(initial=0) + 1
        if block_count * room == length:  # BigBird would take them for the queries of all slots.
            room = block_size
        sizes = np.full(text_count, block_count * room)
        return TextGrids.of(self._texts, owners, blocks * room + in_block, sizes, self._device)

    def _group_context(
        self, group: int, query_slots: np.ndarray, window: int, rotary_base: float, selects: bool
    ) -> GroupContext:
        config, device = self._config, self._device
        new_positions = self._positions[group] + self._past
        query_positions = new_positions
        if selects:
            query_positions = np.take_along_axis(new_positions, query_slots, axis=1)
        key_positions = new_positions
        if self._past:
            key_positions = np.arange(self._past + new_positions.shape[1])[None]

        def offsets() -> Tensor:  # [text, query, key]
            keys, queries = to_device(key_positions, device), to_device(query_positions, device)
            return keys[:, None] - queries[..., None]

        farthest = int(key_positions.max())
        relative = self._stack.relative
        limits = [] if self._is_causal else self._real_keys(group, query_slots)
        if 0 < window < farthest:
            limits.append(offsets().abs() <= window)
        # Causal attention needs no mask, unless its queries have moved or it gets one anyway.
        # Padding comes last, so no real query sees it.
        continues = self._past and new_positions.shape[1] > 1
        if self._is_causal and (limits or selects or continues or relative is not None):
            limits.append(offsets() <= 0)
        mask = None
        if limits:
            visible = limits[0] if len(limits) == 1 else limits[0] & limits[1]
            mask = torch.where(visible, 0.0, MASKED_LOGIT)[:, None]

        if isinstance(relative, nn.Embedding):
            buckets = relative_buckets(np.arange(-farthest, farthest + 1), config, self._is_causal)
            bias = relative(to_device(buckets, device)[offsets() + farthest])
            bias = bias.permute(0, 3, 1, 2).contiguous()  # as a GPU's fused attention needs
            mask = bias if mask is None else mask + bias
        rotary = None
        if config.positions == "rotary":  # Keys in the cache are already rotated.
            for_keys = rotary_cos_sin(to_device(new_positions, device), config, rotary_base)
            for_queries = for_keys
            if selects:
                for_queries = rotary_cos_sin(
                    to_device(query_positions, device), config, rotary_base
                )
            rotary = for_queries, for_keys
        return GroupContext(mask, rotary, self._randomness[group])

    def _real_keys(self, group: int, query_slots: np.ndarray) -> list[Tensor]:
        """[text, query, key]: all but padding and private tokens. It is left out if that is all."""
        lengths = self._texts.lengths[self._texts.groups[group]]
        slots = np.arange(self._keys.shapes[group][1])
        is_key = slots < lengths[:, None]
        if self._layout.is_private is None:
            return [] if is_key.all() else [to_device(is_key, self._device)[:, None]]
        is_key &= ~self._keys.arrays(self._layout.is_private[self._layout.real])[group]
        is_key, queries, keys = (to_device(a, self._device) for a in (is_key, query_slots, slots))
        return [is_key[:, None] | (queries[..., None] == keys)]

    @cached_property
    def _positions(self) -> list[np.ndarray]:
        """Each group's, as [text, slot]. One row serves all texts, if they count from 0."""
        layout = self._layout
        if layout.positions is None or np.array_equal(layout.positions[layout.real], self._slots):
            return [np.arange(width)[None] for _, width in self._keys.shapes]
        return self._keys.arrays(layout.positions[layout.real])

    @cached_property
    def _randomness(self) -> list[noise.StepRandomness | None]:
        if not (self._stack.training and self._config.dropout and self._device.type == "cpu"):
            return [None] * len(self._texts.groups)
        return [*noise.current().split(self._stack, self._texts.rows, self._texts.groups)]
