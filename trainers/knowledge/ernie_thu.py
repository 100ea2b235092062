"""Tsinghua's ERNIE (Zhang et al. 2019): layers that fuse tokens with entities, and denoising.

A knowledge layer is a layer of the encoder whose feed-forward part also takes the entity that is
aligned with a token. So with no entities, the network is the plain encoder that it exports.

With `masks_attend`, each mask has an empty slot among the entities, from which it attends to them.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.arrow.knowledge_tables import NO_ENTITY
from ...schemas.arrow.tables import EditKind
from ...schemas.errors import TextmillError
from ...schemas.methods.knowledge import ErnieThuSettings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.devices import to_device
from ..neural.objective import summed_loss
from ..neural.transformer.attention import MASKED_LOGIT
from ..neural.transformer.layers import Dropout
from ..neural.transformer.model import LayerHook
from ..neural.transformer.model_config import ModelConfig
from .entity_attention import EntityAttention, MentionGrid
from .entity_encoder import EntityEncoder, has_target, mentions_of, train_entity_encoder
from .in_batch_negatives import in_batch_classes, uniform_loss
from .vectors.entity_table import EntityTable

# The denoising entity auto-encoder (dEA) corrupts these shares of the token-entity alignments.
RANDOM_SHARE = 0.05
MASKED_SHARE = 0.15
NEW_WEIGHTS_RATE_SCALE = 5.0  # for the learning rate of the knowledge layers, in a warm start


class CorruptedAlignments(NamedTuple):
    mentions: Mentions  # with their true entities
    input_entities: np.ndarray
    is_masked: np.ndarray


class Fusion(nn.Module):
    """The entities' side of a knowledge layer. The last has no output, since none would be read."""

    def __init__(self, config: ModelConfig, entity_width: int, is_last: bool):
        super().__init__()
        self.attend = EntityAttention(entity_width, inner_width=0, dropout=config.dropout)
        self.dropout = Dropout(config.dropout)
        self.up = nn.Linear(entity_width, config.inner_width, bias=False)
        self.down = None if is_last else nn.Linear(config.inner_width, entity_width)
        self.norm = None if is_last else nn.LayerNorm(entity_width)


class ErnieThu(EntityEncoder):
    def __init__(
        self,
        config: ModelConfig,
        tokenizer: TextTokenizer,
        table: EntityTable,
        settings: ErnieThuSettings,
    ):
        super().__init__(config, table, settings.next_sentence)
        layers = settings.knowledge_layers or min(config.layers, max(2, config.layers // 2))
        if layers > config.layers:
            raise TextmillError(
                f"knowledge_layers is {layers}, and there are only {config.layers}."
            )
        self.knowledge = nn.ModuleList(
            Fusion(config, table.width, is_last=layer == layers - 1) for layer in range(layers)
        )
        self.denoiser = nn.Linear(config.width, table.width)
        self.terms |= {"dea": 1.0, "dea_baseline": 0.0, "hidden_entities": 0.0}
        self._is_warm_start = bool(settings.init)
        self._attending_token = tokenizer.id("mask") if settings.masks_attend else -1

    def initialise(self) -> None:
        super().initialise()
        for fusion in self.knowledge:
            cast(Fusion, fusion).attend.initialise()

    def rate_scale(self, name: str) -> float:
        is_new = name.startswith(("knowledge.", "denoiser."))
        return NEW_WEIGHTS_RATE_SCALE if self._is_warm_start and is_new else 1.0

    def counts(self, batch: Batch) -> dict[str, int]:
        mentions, _, is_masked = self._corrupt(batch)
        return super().counts(batch) | {
            "dea": len(mentions.row),
            "dea_baseline": len(mentions.row),
            "hidden_entities": int(is_masked.sum()),
        }

    def pretraining_losses(self, batch: Batch) -> dict[str, Tensor]:
        mentions, input_entities, is_masked = self._corrupt(batch)
        inputs = mentions._replace(entity=input_entities).where(~is_masked)
        first_tokens = mentions.row, mentions.start
        hook = self._fusing_hook(batch.layout, inputs)
        losses, states = self.losses(batch, first_tokens, around=hook)

        predictions = self.denoiser(states.at(*first_tokens))  # [mention, entity width]
        device = predictions.device
        entities, in_group = in_batch_classes(batch, self._aligned_entities)
        is_class = in_group[mentions.row]
        targets = np.searchsorted(entities, mentions.entity)
        logits = (
            predictions @ to_device(self.table[entities], device).T / math.sqrt(self.table.width)
        )
        logits = logits.masked_fill(to_device(~is_class, device), MASKED_LOGIT)
        is_correct = logits.argmax(dim=1) == to_device(targets, device)
        return losses | {
            "dea": summed_loss(logits, targets),
            "dea_baseline": to_device(torch.tensor(uniform_loss(is_class)), device),
            "hidden_entities": (is_correct & to_device(is_masked, device)).sum().float(),
        }

    def layer_hook(self, layout: Layout) -> LayerHook:
        return self._fusing_hook(layout, self._aligned_mentions(layout))

    def _aligned_mentions(self, layout: Layout) -> Mentions:
        mentions = mentions_of(layout)
        return mentions.where(self.table.has(mentions.entity))

    def _aligned_entities(self, batch: Batch) -> np.ndarray:
        return self._aligned_mentions(batch.layout).entity

    def _corrupt(self, batch: Batch) -> CorruptedAlignments:
        """An entity under a masked token is masked too, or its vector would give the token away."""
        mentions = self._aligned_mentions(batch.layout)
        draws = mentions.draw
        all_entities = self.table.entities
        random_rows = (draws / RANDOM_SHARE % 1 * len(all_entities)).astype(np.int64)
        input_entities = np.where(draws < RANDOM_SHARE, all_entities[random_rows], mentions.entity)
        changed = batch._replace(targets=batch.targets.where(batch.targets.kind != EditKind.KEEP))
        is_masked = (draws >= 1 - MASKED_SHARE) | has_target(mentions, changed)
        return CorruptedAlignments(mentions, input_entities, is_masked)

    def _fusing_hook(self, layout: Layout, mentions: Mentions) -> LayerHook:
        """An entity is aligned with the first token of its mention."""
        device = self.head.bias.device
        first_layer = self.encoder.model_config.layers - len(self.knowledge)
        entity_at = np.full(layout.ids.shape, NO_ENTITY)
        entity_at[mentions.row, mentions.start] = mentions.entity
        is_aligned = entity_at != NO_ENTITY
        attends = (layout.ids == self._attending_token) & is_aligned.any(axis=1, keepdims=True)
        has_entity_slot = is_aligned | attends
        rows, _ = has_entity_slot.nonzero()
        grid = MentionGrid.of(rows, len(layout.ids), device, is_visible=is_aligned[has_entity_slot])
        slots = to_device(np.flatnonzero(has_entity_slot), device)
        entities = to_device(self.table[entity_at[has_entity_slot]], device)  # [slot, entity width]

        def hook(layer: int, x: Tensor, run_layer: Callable[..., Any]) -> Tensor:
            nonlocal entities
            if layer < first_layer:
                return run_layer(x)
            fusion = cast(Fusion, self.knowledge[layer - first_layer])
            padded = grid.pad(entities)
            entities = grid.unpad(fusion.attend(padded, padded, grid.attention_mask))
            projected = fusion.up(entities)
            zeros = projected.new_zeros(layout.ids.size, projected.shape[1])
            by_token = zeros.index_copy(0, slots, projected).unflatten(0, layout.ids.shape)
            x, inner = run_layer(x, by_token)
            if fusion.down is not None and fusion.norm is not None:
                update = fusion.down(inner.flatten(0, 1).index_select(0, slots))
                entities = fusion.norm(entities + fusion.dropout(update, rows))
            return x

        return hook


def train(job: Job[ErnieThuSettings]) -> None:
    train_entity_encoder(job, ErnieThu)
