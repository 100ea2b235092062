"""KnowBERT (Peters et al. 2019): between two layers, a block that links mentions and reads them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.arrow.knowledge_tables import NO_ENTITY
from ...schemas.errors import TextmillError
from ...schemas.methods import knowledge as knowledge_models
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout, Mentions
from ..neural.devices import send
from ..neural.transformer.attention import HIDDEN
from ..neural.transformer.layers import norm_of
from ..neural.transformer.model import Around
from ..neural.transformer.model_config import ModelConfig
from .entity_attention import Attend, Grid
from .entity_encoder import Reader, mentions_of, touched, train_reader
from .vectors.entity_table import EntityTable

MASK_ENTITY = -2
MASKED, RANDOM = 0.8, 0.1  # of the mentions that have a hidden token
MARGIN = 0.2
LEAST_PRIOR = 0.25  # that passes the threshold, before any training
BELOW, BLOCK = 0.4, 4.0  # their rates beside that of the layers above, when going on from `init`


class Recontextualiser(nn.Module):
    """The paper's KAR. Its names follow the steps of section 3.2."""

    def __init__(self, shape: ModelConfig, width: int):
        super().__init__()
        self.down, self.up = nn.Linear(shape.width, width), nn.Linear(width, shape.width)
        self.pool = nn.Linear(width, 1, bias=False)
        self.span_norm, self.entity_norm, self.sum_norm = (nn.LayerNorm(width) for _ in range(3))
        self.across, self.back = (Attend(width, 4 * width, shape.dropout) for _ in range(2))
        self.score = nn.Sequential(nn.Linear(2, 100), nn.ReLU(), nn.Linear(100, 1))
        self.special = nn.Embedding(2, width)  # NULL and MASK
        self.norm = nn.Identity() if shape.norm_first else norm_of(shape)

    @torch.no_grad()
    def initialise(self) -> None:
        """The block at first hands on much what it is given, and links by the prior."""
        nn.init.orthogonal_(self.down.weight)
        self.up.weight.copy_(torch.linalg.pinv(self.down.weight))
        self.special.weight.normal_()
        self.back.initialise()
        first: Any = self.score[0]
        last: Any = self.score[2]
        first.weight[0], last.weight[0, 0], last.bias[0] = torch.tensor([0, 1]), 1, -LEAST_PRIOR

    def forward(self, x: Tensor, mentions: Mentions, vectors: np.ndarray) -> tuple[Tensor, Tensor]:
        """The new states, and the scores as [mention, candidate]."""
        grid, projected = Grid.of(mentions.row, len(x), x.device), self.down(x)
        slots, inside = np.arange(x.shape[1]), np.zeros((*grid.real.shape, x.shape[1]), np.bool_)
        inside[grid.real] = (mentions.start[:, None] <= slots) & (slots < mentions.end[:, None])
        pooling = torch.where(send(inside, x.device), self.pool(projected).mT, HIDDEN)
        spans = self.span_norm(pooling.softmax(dim=-1) @ projected)
        spans = grid.gather(self.across(spans, spans, grid.mask))

        numbers, (null, mask) = send(mentions.candidates, x.device), self.special.weight
        entities = self.entity_norm(send(vectors, x.device))
        entities = torch.where((numbers == MASK_ENTITY)[..., None], mask, entities)
        fit = (entities @ spans[..., None])[..., 0] / math.sqrt(spans.shape[1])
        scores = self.score(torch.stack([fit, send(mentions.priors, x.device)], dim=-1))[..., 0]
        kept = (numbers == MASK_ENTITY) | ((numbers >= 0) & (scores >= 0))
        weights = scores.masked_fill(~kept, HIDDEN).softmax(dim=1) * kept
        mixed = (weights[..., None] * entities).sum(dim=1) + ~kept.any(dim=1, keepdim=True) * null
        known = grid.spread(self.sum_norm(spans + mixed))
        return self.norm(x + self.up(self.back(projected, known, grid.mask))), scores


class KnowBert(Reader):
    def __init__(
        self,
        shape: ModelConfig,
        tokens: TextTokenizer,
        table: EntityTable,
        settings: knowledge_models.KnowBertSettings,
    ):
        super().__init__(shape, table, settings.next_sentence)
        self.below = settings.layer or min(shape.layers - 1, round(shape.layers * 5 / 6))
        if not 0 < self.below < shape.layers:
            raise TextmillError(f"the block needs a layer on each side, of the {shape.layers}.")
        self.knowledge = Recontextualiser(shape, table.width)
        self.mask, self.continues = tokens.id("mask"), bool(settings.init)
        self.terms |= {"link": 1.0, "linked": 0.0}

    def initialise(self) -> None:
        super().initialise()
        self.knowledge.initialise()

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A new block's norm starts at the scale of the states that the next layer is used to."""
        if "knowledge.up.weight" in weights or self.encoder.model_config.norm_first:
            return {}
        gains = weights[f"encoder.blocks.{self.below - 1}.output_norm.weight"]
        return {"knowledge.norm.weight": gains.square().mean().sqrt().expand_as(gains)}

    def rate_scale(self, name: str) -> float:
        if not self.continues or not name.startswith(("encoder.", "knowledge.")):
            return 1.0
        if name.startswith("encoder.blocks."):
            return BELOW if int(name.split(".")[2]) < self.below else 1.0
        return BLOCK if name.startswith("knowledge.") else BELOW

    def counts(self, batch: Batch) -> dict[str, int]:
        taught = int(_truth(self._corrupted(batch)).any(axis=1).sum())
        return super().counts(batch) | {"link": taught, "linked": taught}

    def all_losses(self, batch: Batch) -> dict[str, Tensor]:
        mentions, found = self._corrupted(batch), list[Tensor]()
        losses, [scores] = self.losses(batch, around=self._around(mentions, found))[0], found
        truth = _truth(mentions)
        judged = send(truth.any(axis=1, keepdims=True) & (mentions.candidates >= 0), scores.device)
        is_true = send(truth, scores.device)
        margins = (MARGIN + torch.where(is_true, -scores, scores)).relu()
        best = scores.masked_fill(~judged, HIDDEN).argmax(dim=1, keepdim=True)
        return losses | {
            "link": (margins * judged).sum(),
            "linked": is_true.gather(1, best).sum() * 1.0,
        }

    def around(self, layout: Layout) -> Around:
        """A blank is taken for a mention that has been masked."""
        own = self._with_vectors(mentions_of(layout))
        edges = np.diff((layout.ids == self.mask) * 1, prepend=0, append=0)
        (rows, starts), ends = np.nonzero(edges > 0), np.nonzero(edges < 0)[1]
        blanks = Mentions.none(len(rows), own.candidates.shape[1])
        blanks = _masked(
            blanks._replace(row=rows, start=starts, end=ends), np.ones(len(rows), bool)
        )
        both = (
            own if self.is_probed else Mentions(*map(np.concatenate, zip(own, blanks, strict=True)))
        )
        return self._around(both.where(np.argsort(both.row, kind="stable")), [])

    def _with_vectors(self, mentions: Mentions) -> Mentions:
        has = self.table.has(mentions.candidates)
        own = mentions._replace(candidates=np.where(has, mentions.candidates, NO_ENTITY))
        return own.where(has.sum(axis=1) > 0)

    def _corrupted(self, batch: Batch) -> Mentions:
        """The candidates of a hidden mention would give it away."""
        mentions, known = self._with_vectors(mentions_of(batch.layout)), self.table.entities
        is_hidden = touched(mentions, batch)
        draws = (mentions.draw[:, None] * 7919 * np.arange(1, mentions.priors.shape[1] + 1)) % 1
        drawn = (is_hidden & (mentions.draw >= 1 - RANDOM))[:, None] & (mentions.candidates >= 0)
        candidates = np.where(
            drawn, known[(draws * len(known)).astype(np.int64)], mentions.candidates
        )
        entities = np.where(is_hidden, NO_ENTITY, mentions.entity)
        mentions = mentions._replace(candidates=candidates, entity=entities)
        return _masked(mentions, is_hidden & (mentions.draw < MASKED))

    def _around(self, mentions: Mentions, scores: list[Tensor]) -> Around:
        def around(layer: int, x: Tensor, run: Callable[..., Any]) -> Tensor:
            if layer == self.below:
                x, own = self.knowledge(x, mentions, self.table[mentions.candidates])
                scores.append(own)
            return run(x)

        return around


def _masked(mentions: Mentions, which: np.ndarray) -> Mentions:
    is_first = np.arange(mentions.priors.shape[1]) == 0
    alone = np.where(is_first, MASK_ENTITY, NO_ENTITY)
    return mentions._replace(
        candidates=np.where(which[:, None], alone, mentions.candidates),
        priors=np.where(which[:, None], is_first, mentions.priors).astype(np.float32),
    )


def _truth(mentions: Mentions) -> np.ndarray:
    return (mentions.candidates == mentions.entity[:, None]) & (mentions.candidates >= 0)


def train(job: Job) -> None:
    train_reader(job, KnowBert)
