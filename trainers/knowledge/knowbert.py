"""KnowBERT (Peters et al. 2019): between two layers, a block that links mentions and reads them."""

import math
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.arrow.knowledge_tables import NO_ENTITY
from ...schemas.errors import TextmillError
from ...schemas.methods.knowledge import KnowBertSettings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.devices import to_device
from ..neural.transformer.attention import MASKED_LOGIT
from ..neural.transformer.layers import make_norm
from ..neural.transformer.model import LayerHook
from ..neural.transformer.model_config import ModelConfig
from .entity_attention import EntityAttention, MentionGrid
from .entity_encoder import EntityEncoder, has_target, mentions_of, train_entity_encoder
from .vectors.entity_table import EntityTable

MASK_ENTITY = -2
# Of the mentions that have a masked token, these shares get MASK_ENTITY and random candidates.
MASKED_SHARE = 0.8
RANDOM_SHARE = 0.1
LINKING_MARGIN = 0.2
INITIAL_MIN_PRIOR = 0.25  # before any training, a candidate needs this to pass the threshold
# In a warm start, these scale the learning rate relative to that of the layers above the block.
LOWER_LAYERS_RATE_SCALE = 0.4
BLOCK_RATE_SCALE = 4.0


class Recontextualiser(nn.Module):
    """The paper's knowledge attention and recontextualisation (KAR), from section 3.2."""

    def __init__(self, config: ModelConfig, entity_width: int):
        super().__init__()
        self.down = nn.Linear(config.width, entity_width)
        self.up = nn.Linear(entity_width, config.width)
        self.pool = nn.Linear(entity_width, 1, bias=False)
        self.span_norm = nn.LayerNorm(entity_width)
        self.entity_norm = nn.LayerNorm(entity_width)
        self.sum_norm = nn.LayerNorm(entity_width)
        self.across = EntityAttention(entity_width, 4 * entity_width, config.dropout)  # among spans
        self.back = EntityAttention(entity_width, 4 * entity_width, config.dropout)  # from tokens
        self.score = nn.Sequential(nn.Linear(2, 100), nn.ReLU(), nn.Linear(100, 1))
        self.special = nn.Embedding(2, entity_width)  # the NULL and MASK entities
        self.norm = nn.Identity() if config.norm_first else make_norm(config)

    @torch.no_grad()
    def initialise(self) -> None:
        """At first, the block passes its input on nearly unchanged, and links by the prior."""
        nn.init.orthogonal_(self.down.weight)
        self.up.weight.copy_(torch.linalg.pinv(self.down.weight))
        self.special.weight.normal_()
        self.back.initialise()
        # The scorer's first unit copies the prior, so the score is about the prior less a minimum.
        hidden_layer = cast(nn.Linear, self.score[0])
        output_layer = cast(nn.Linear, self.score[2])
        hidden_layer.weight[0] = torch.tensor([0, 1])
        output_layer.weight[0, 0] = 1
        output_layer.bias[0] = -INITIAL_MIN_PRIOR

    def forward(self, x: Tensor, mentions: Mentions, vectors: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the new states, and the linking scores as [mention, candidate].

        `vectors` are those of the candidates, as [mention, candidate, entity width].
        """
        grid = MentionGrid.of(mentions.row, len(x), x.device)
        projected = self.down(x)
        spans = self._span_states(projected, mentions, grid)
        entities, scores = self._link(spans, mentions, vectors)
        enhanced_spans = grid.pad(self.sum_norm(spans + entities))
        recontextualised = self.back(projected, enhanced_spans, grid.attention_mask)
        return self.norm(x + self.up(recontextualised)), scores

    def _span_states(self, projected: Tensor, mentions: Mentions, grid: MentionGrid) -> Tensor:
        """Pools each mention's tokens by attention, and lets the mentions attend to each other."""
        slots = np.arange(projected.shape[1])
        in_span = np.zeros((*grid.is_filled.shape, len(slots)), np.bool_)  # [row, mention, slot]
        starts, ends = mentions.start[:, None], mentions.end[:, None]
        in_span[grid.is_filled] = (starts <= slots) & (slots < ends)
        logits = torch.where(
            to_device(in_span, projected.device), self.pool(projected).mT, MASKED_LOGIT
        )
        spans = self.span_norm(logits.softmax(dim=-1) @ projected)
        return grid.unpad(self.across(spans, spans, grid.attention_mask))

    def _link(
        self, spans: Tensor, mentions: Mentions, vectors: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Returns each mention's weighted entity vector, and its candidates' scores.

        Candidates with a negative score get no weight. A mention with no other gets NULL.
        """
        device = spans.device
        candidates = to_device(mentions.candidates, device)
        null_vector, mask_vector = self.special.weight
        is_mask = candidates == MASK_ENTITY
        entities = self.entity_norm(to_device(vectors, device))
        entities = torch.where(is_mask[..., None], mask_vector, entities)
        similarities = (entities @ spans[..., None])[..., 0] / math.sqrt(spans.shape[1])
        features = torch.stack([similarities, to_device(mentions.priors, device)], dim=-1)
        scores = self.score(features)[..., 0]

        is_kept = is_mask | ((candidates >= 0) & (scores >= 0))
        weights = scores.masked_fill(~is_kept, MASKED_LOGIT).softmax(dim=1)
        weighted = (weights[..., None] * entities).sum(dim=1)
        return torch.where(is_kept.any(dim=1, keepdim=True), weighted, null_vector), scores


class KnowBert(EntityEncoder):
    def __init__(
        self,
        config: ModelConfig,
        tokenizer: TextTokenizer,
        table: EntityTable,
        settings: KnowBertSettings,
    ):
        super().__init__(config, table, settings.next_sentence)
        self._layers_below = settings.layer or min(config.layers - 1, round(config.layers * 5 / 6))
        if not 0 < self._layers_below < config.layers:
            raise TextmillError(f"the block needs a layer on each side, of the {config.layers}.")
        self.knowledge = Recontextualiser(config, table.width)
        self.terms |= {"link": 1.0, "linked": 0.0}
        self._mask_token = tokenizer.id("mask")
        self._is_warm_start = bool(settings.init)

    def initialise(self) -> None:
        super().initialise()
        self.knowledge.initialise()

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A new block's norm starts at the scale of the states that the next layer is used to."""
        if "knowledge.up.weight" in weights or self.encoder.model_config.norm_first:
            return {}
        gains = weights[f"encoder.blocks.{self._layers_below - 1}.output_norm.weight"]
        return {"knowledge.norm.weight": gains.square().mean().sqrt().expand_as(gains)}

    def rate_scale(self, name: str) -> float:
        if not self._is_warm_start:
            return 1.0
        if name.startswith("knowledge."):
            return BLOCK_RATE_SCALE
        if name.startswith("encoder.blocks."):
            layer = int(name.split(".")[2])
            return LOWER_LAYERS_RATE_SCALE if layer < self._layers_below else 1.0
        return LOWER_LAYERS_RATE_SCALE if name.startswith("encoder.") else 1.0

    def counts(self, batch: Batch) -> dict[str, int]:
        supervised = int(_is_gold(self._corrupt(batch)).any(axis=1).sum())
        return super().counts(batch) | {"link": supervised, "linked": supervised}

    def pretraining_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Adds the max-margin linking loss, for the mentions whose entity is a candidate."""
        mentions = self._corrupt(batch)
        recorded_scores: list[Tensor] = []
        losses, _ = self.losses(batch, around=self._linking_hook(mentions, recorded_scores))
        [scores] = recorded_scores

        gold = _is_gold(mentions)
        is_gold = to_device(gold, scores.device)
        supervised = gold.any(axis=1, keepdims=True) & (mentions.candidates >= 0)
        is_supervised = to_device(supervised, scores.device)
        hinges = (LINKING_MARGIN + torch.where(is_gold, -scores, scores)).relu()
        best = scores.masked_fill(~is_supervised, MASKED_LOGIT).argmax(dim=1, keepdim=True)
        return losses | {
            "link": (hinges * is_supervised).sum(),
            "linked": is_gold.gather(1, best).sum().float(),
        }

    def layer_hook(self, layout: Layout) -> LayerHook:
        """Outside the probe, a run of mask tokens is taken for a mention that has been masked."""
        mentions = self._usable_mentions(layout)
        if not self.is_probe:
            blanks = self._blanks(layout, candidates=mentions.candidates.shape[1])
            mentions = Mentions(*map(np.concatenate, zip(mentions, blanks, strict=True)))
        by_row = mentions.where(np.argsort(mentions.row, kind="stable"))
        return self._linking_hook(by_row, recorded_scores=[])

    def _blanks(self, layout: Layout, candidates: int) -> Mentions:
        is_mask = (layout.ids == self._mask_token).astype(np.int64)
        changes = np.diff(is_mask, prepend=0, append=0)
        rows, starts = np.nonzero(changes > 0)
        _, ends = np.nonzero(changes < 0)
        blanks = Mentions.none(len(rows), candidates)._replace(row=rows, start=starts, end=ends)
        return _mask_candidates(blanks, np.ones(len(rows), np.bool_))

    def _usable_mentions(self, layout: Layout) -> Mentions:
        """Drops the candidates that have no vector, and the mentions that have no other."""
        mentions = mentions_of(layout)
        has_vector = self.table.has(mentions.candidates)
        candidates = np.where(has_vector, mentions.candidates, NO_ENTITY)
        return mentions._replace(candidates=candidates).where(has_vector.sum(axis=1) > 0)

    def _corrupt(self, batch: Batch) -> Mentions:
        """The candidates of a masked mention would give it away, so most are replaced."""
        mentions = self._usable_mentions(batch.layout)
        is_masked = has_target(mentions, batch)
        # A mention's one random number is stretched into one for each candidate.
        draws = (mentions.draw[:, None] * 7919 * np.arange(1, mentions.priors.shape[1] + 1)) % 1
        all_entities = self.table.entities
        random_entities = all_entities[(draws * len(all_entities)).astype(np.int64)]
        is_randomised = is_masked & (mentions.draw >= 1 - RANDOM_SHARE)
        is_replaced = is_randomised[:, None] & (mentions.candidates >= 0)
        mentions = mentions._replace(
            candidates=np.where(is_replaced, random_entities, mentions.candidates),
            entity=np.where(is_masked, NO_ENTITY, mentions.entity),
        )
        return _mask_candidates(mentions, is_masked & (mentions.draw < MASKED_SHARE))

    def _linking_hook(self, mentions: Mentions, recorded_scores: list[Tensor]) -> LayerHook:
        def hook(layer: int, x: Tensor, run_layer: Callable[..., Tensor]) -> Tensor:
            if layer == self._layers_below:
                x, scores = self.knowledge(x, mentions, self.table[mentions.candidates])
                recorded_scores.append(scores)
            return run_layer(x)

        return hook


def _mask_candidates(mentions: Mentions, is_masked: np.ndarray) -> Mentions:
    """Gives the flagged mentions MASK_ENTITY as their only candidate, with a prior of 1."""
    is_first = np.arange(mentions.priors.shape[1]) == 0
    only_mask = np.where(is_first, MASK_ENTITY, NO_ENTITY)
    return mentions._replace(
        candidates=np.where(is_masked[:, None], only_mask, mentions.candidates),
        priors=np.where(is_masked[:, None], is_first, mentions.priors).astype(np.float32),
    )


def _is_gold(mentions: Mentions) -> np.ndarray:
    """Returns [mention, candidate]: whether the candidate is the mention's entity."""
    return (mentions.candidates == mentions.entity[:, None]) & (mentions.candidates >= 0)


def train(job: Job[KnowBertSettings]) -> None:
    train_entity_encoder(job, KnowBert)
