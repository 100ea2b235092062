"""Tsinghua's ERNIE (Zhang et al. 2019): layers that fuse tokens with entities, and denoising.

A knowledge layer is a layer of the encoder whose feed-forward part also takes the entity that is
aligned with a token. So with no entities, the network is the plain encoder that it exports.

With `masks_attend`, each mask has an empty place among the entities, from which it attends to them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.arrow.knowledge_tables import NO_ENTITY
from ...schemas.arrow.tables import Edit
from ...schemas.errors import TextmillError
from ...schemas.methods import knowledge as knowledge_models
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.devices import send
from ..neural.objective import summed_loss
from ..neural.transformer.attention import HIDDEN as NEVER
from ..neural.transformer.layers import Dropout
from ..neural.transformer.model import Around
from ..neural.transformer.model_config import ModelConfig
from .entity_attention import Attend, Grid
from .entity_encoder import Reader, mentions_of, touched, train_reader
from .in_batch_negatives import chance_loss, rivals_of
from .vectors.entity_table import EntityTable

RANDOM, HIDDEN = 0.05, 0.15  # of the alignments
NEW = 5.0  # the rate of its own weights beside that of the rest, when going on from `init`


class Fusion(nn.Module):
    """The entities' side of a knowledge layer. Nothing reads what the last would hand on."""

    def __init__(self, shape: ModelConfig, width: int, is_last: bool):
        super().__init__()
        self.attend, self.dropout = Attend(width, 0, shape.dropout), Dropout(shape.dropout)
        self.up = nn.Linear(width, shape.inner_width, bias=False)
        self.down = None if is_last else nn.Linear(shape.inner_width, width)
        self.norm = None if is_last else nn.LayerNorm(width)


class ErnieThu(Reader):
    def __init__(
        self,
        shape: ModelConfig,
        tokens: TextTokenizer,
        table: EntityTable,
        settings: knowledge_models.ErnieThuSettings,
    ):
        super().__init__(shape, table, settings.next_sentence)
        layers = settings.knowledge_layers or min(shape.layers, max(2, shape.layers // 2))
        if layers > shape.layers:
            raise TextmillError(f"knowledge_layers is {layers}, and there are only {shape.layers}.")
        self.knowledge = nn.ModuleList(
            Fusion(shape, table.width, number == layers - 1) for number in range(layers)
        )
        self.continues = bool(settings.init)
        self.mask = tokens.id("mask") if settings.masks_attend else -1
        self.denoiser = nn.Linear(shape.width, table.width)
        self.terms |= {"dea": 1.0, "dea_baseline": 0.0, "hidden_entities": 0.0}

    def initialise(self) -> None:
        super().initialise()
        fusion: Any
        for fusion in self.knowledge:
            fusion.attend.initialise()

    def rate_scale(self, name: str) -> float:
        return NEW if self.continues and name.startswith(("knowledge.", "denoiser.")) else 1.0

    def counts(self, batch: Batch) -> dict[str, int]:
        aligned, _, is_hidden = self._corrupted(batch)
        own = dict.fromkeys(("dea", "dea_baseline"), len(aligned.row))
        return super().counts(batch) | own | {"hidden_entities": int(is_hidden.sum())}

    def all_losses(self, batch: Batch) -> dict[str, Tensor]:
        aligned, shown, is_hidden = self._corrupted(batch)
        around = self._around(batch.layout, aligned._replace(entity=shown).where(~is_hidden))
        losses, states = self.losses(batch, (aligned.row, aligned.start), around=around)
        guesses = self.denoiser(states.at(aligned.row, aligned.start))
        entities, is_rival = rivals_of(batch, lambda group: self._aligned(group.layout).entity)
        answers, is_rival = np.searchsorted(entities, aligned.entity), is_rival[aligned.row]
        logits = (
            guesses @ send(self.table[entities], guesses.device).T / math.sqrt(self.table.width)
        )
        logits = logits.masked_fill(send(~is_rival, logits.device), NEVER)
        right = logits.argmax(dim=1) == send(answers, logits.device)
        return losses | {
            "dea": summed_loss(logits, answers),
            "dea_baseline": torch.tensor(chance_loss(is_rival), device=logits.device),
            "hidden_entities": (right & send(is_hidden, right.device)).sum().float(),
        }

    def around(self, layout: Layout) -> Around:
        return self._around(layout, self._aligned(layout))

    def _aligned(self, layout: Layout) -> Mentions:
        return mentions_of(layout).where(self.table.has(mentions_of(layout).entity))

    def _corrupted(self, batch: Batch) -> tuple[Mentions, np.ndarray, np.ndarray]:
        """An entity under a mask is hidden too, or its vector would give the tokens away."""
        aligned, known = self._aligned(batch.layout), self.table.entities
        drawn = known[(aligned.draw / RANDOM % 1 * len(known)).astype(np.int64)]
        masked = batch._replace(targets=batch.targets.where(batch.targets.kind != Edit.KEEP))
        is_hidden = (aligned.draw >= 1 - HIDDEN) | touched(aligned, masked)
        return aligned, np.where(aligned.draw < RANDOM, drawn, aligned.entity), is_hidden

    def _around(self, layout: Layout, shown: Mentions) -> Around:
        device, first = (
            self.head.bias.device,
            self.encoder.model_config.layers - len(self.knowledge),
        )
        numbers = np.full(layout.ids.shape, NO_ENTITY)
        numbers[shown.row, shown.start] = shown.entity
        is_aligned = numbers != NO_ENTITY
        has_slot = is_aligned | ((layout.ids == self.mask) & is_aligned.any(axis=1, keepdims=True))
        owners = has_slot.nonzero()[0]
        grid = Grid.of(owners, len(layout.ids), device, is_aligned[has_slot])
        slots = send(np.flatnonzero(has_slot), device)
        entities = send(self.table[numbers[has_slot]], device)

        def around(layer: int, x: Tensor, run: Callable[..., Any]) -> Tensor:
            nonlocal entities
            if layer < first:
                return run(x)
            fusion: Any = self.knowledge[layer - first]
            rows = grid.spread(entities)
            entities = grid.gather(fusion.attend(rows, rows, grid.mask))
            added = fusion.up(entities)
            added = added.new_zeros(layout.ids.size, added.shape[1]).index_copy(0, slots, added)
            x, inner = run(x, added.unflatten(0, layout.ids.shape))
            if fusion.down is not None:
                change = fusion.down(inner.flatten(0, 1).index_select(0, slots))
                entities = fusion.norm(entities + fusion.dropout(change, owners))
            return x

        return around


def train(job: Job) -> None:
    train_reader(job, ErnieThu)
