"""ERNIE-Gram (Xiao et al. 2021): a masked n-gram is one mask, and one class of the softmax.

A unit is a masked n-gram or a masked single token. The classes are the token ids, followed by the
n-grams of the lexicon.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...schemas.arrow.tables import EditKind
from ...schemas.methods.encoders import ErnieGramSettings
from ...transforms.text.kernels.arrays import Ragged, column
from ...transforms.text.masking.lexicon import MAX_NGRAM_TOKENS
from ..job import Job
from ..neural import noise
from ..neural.batches import Batch, Layout, Targets
from ..neural.devices import to_device
from ..neural.objective import Objective, summed_loss
from ..neural.transformer.model import Stack
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear
from ..neural.vocabulary_loss import vocabulary_loss
from .masked_lm import MaskedLM, States, TokenHead
from .pretraining import pretrain
from .queries import with_queries

GENERATOR_HEAD_WIDTH = 64


class NgramEmbeddings(nn.Module):
    """The n-grams' part of the embeddings and of the output layer."""

    tokens: Tensor  # [n-gram, token], padded with -1

    def __init__(self, config: ModelConfig, lexicon: Ragged):
        super().__init__()
        tokens = np.full((len(lexicon.lengths), MAX_NGRAM_TOKENS), -1)
        tokens[np.arange(MAX_NGRAM_TOKENS) < lexicon.lengths[:, None]] = lexicon.values
        self.register_buffer("tokens", torch.from_numpy(tokens))
        self.rows = nn.Embedding(len(tokens), config.token_width)
        self.bias = nn.Parameter(torch.zeros(len(tokens)))

    def logits(self, head: TokenHead, states: Tensor, token_embeddings: Tensor) -> Tensor:
        """The logits of all tokens, followed by those of all n-grams."""
        transformed = head.transform(states)
        token_logits = linear(transformed, token_embeddings, head.bias)
        ngram_logits = linear(transformed, self.rows.weight, self.bias)
        return torch.cat([token_logits, ngram_logits], dim=-1)


class NgramGenerator(nn.Module):
    """Proposes replacements. It is a third as wide as the main model, and shares its embeddings."""

    def __init__(self, main: ModelConfig):
        super().__init__()
        heads = max(1, main.width // 3 // GENERATOR_HEAD_WIDTH)
        config = ModelConfig(
            layers=main.layers,
            width=heads * GENERATOR_HEAD_WIDTH,
            heads=heads,
            vocabulary=main.vocabulary,
            length=main.length,
            dropout=main.dropout,
            positions="relative",
        )
        if main.attention != "full":  # Sparse attention cannot take a relative bias.
            config = replace(
                config,
                positions="rotary",
                attention=main.attention,
                attention_size=main.attention_size,
            )
        self.narrow = Linear(main.token_width, config.width)
        self.stack = Stack(config)
        self.head = TokenHead(main, input_width=config.width)


class ErnieGram(MaskedLM):
    """Predicts whole units. Settings add the prediction of their tokens, and the detection of
    units that a generator has replaced.
    """

    def __init__(self, config: ModelConfig, lexicon: Ragged, settings: ErnieGramSettings):
        super().__init__(config)
        self.ngrams = NgramEmbeddings(config, lexicon)
        self.terms = {"units": 1.0}
        self.queries = self.generator = self.detector = None
        if settings.objective == "comprehensive":
            # Added to a query's mask embedding, to say which token of the unit it asks for.
            self.queries = nn.Embedding(MAX_NGRAM_TOKENS, config.width)
            self.terms["tokens"] = 1.0
        if settings.generates:
            self.generator = NgramGenerator(config)
            self.detector = nn.Sequential(
                Linear(config.width, config.width), nn.GELU(), Linear(config.width, 1)
            )
            self.terms |= {"generator": 1.0, "rtd": settings.detection_weight, "replaced": 0.0}

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        classes = self._classes(_units(batch))
        answers = {"units": classes, "tokens": batch.targets.token, "generator": classes}
        return {term: answers[term] for term in self.terms if term in answers}

    def counts(self, batch: Batch) -> dict[str, int]:
        detection_count = int(_is_detection_target(batch).sum())
        return dict.fromkeys(self.terms, detection_count) | super().counts(batch)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        layout, targets, _ = batch
        query_slots = targets.slot
        if self.queries:
            layout, query_slots = with_queries(batch)
        units = _units(batch)
        classes = self._classes(units)
        at_masks = units.row, units.slot
        at_queries = targets.row, query_slots
        text_rows, text_slots = np.nonzero(_is_detection_target(batch))
        at_text = text_rows, text_slots
        places = [at_masks, at_queries]

        losses = {}
        x = self.encoder.look_up(layout.ids)  # [row, slot, width]
        is_replaced = None
        if self.generator:
            generator_logits = self._generate(self.generator, x, batch.layout, units)
            losses["generator"] = summed_loss(generator_logits, classes)
            x, is_replaced = self._insert_samples(x, layout, units, generator_logits.detach())
            places.append(at_text)
        if self.queries:
            offsets = self.queries(to_device(targets.offset, x.device))
            indices = _flat_indices(layout, *at_queries, x.device)
            x = x.flatten(0, 1).index_add(0, indices, offsets).view_as(x)

        states = States(self.encoder, self.encoder.place(x, layout), layout, *places)
        logits = self.ngrams.logits(self.head, states.at(*at_masks), self.encoder.tokens.weight)
        losses["units"] = vocabulary_loss(logits, classes)
        if self.queries:
            losses["tokens"] = vocabulary_loss(self.logits(states.at(*at_queries)), targets.token)
        if self.detector and is_replaced is not None:
            truth = is_replaced.index_select(0, _flat_indices(layout, *at_text, x.device))
            guesses = self.detector(states.at(*at_text))[:, 0]
            losses["rtd"] = F.binary_cross_entropy_with_logits(guesses, truth, reduction="sum")
            losses["replaced"] = truth.sum()
        return losses

    def for_probe(self) -> Objective:
        """The plain masked LM that fine-tuning keeps, sharing this one's weights."""
        with torch.device("meta"):
            plain = MaskedLM(self.encoder.model_config)
        plain.encoder = self.encoder
        plain.head = self.head
        return plain

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An n-gram keeps its row if it had one. A new one starts as the mean of its tokens."""
        tokens = self.ngrams.tokens
        lengths = (tokens >= 0).sum(dim=1)
        starts = lengths.cumsum(0) - lengths
        rows = F.embedding_bag(tokens[tokens >= 0], weights["encoder.tokens.weight"], starts)
        bias = torch.zeros(len(rows))
        old_ngrams = weights.get("ngrams.tokens", tokens[:0]).tolist()
        old_ids = {tuple(ngram): old_id for old_id, ngram in enumerate(old_ngrams)}
        for new_id, ngram in enumerate(tokens.tolist()):
            old_id = old_ids.get(tuple(ngram))
            if old_id is not None:
                rows[new_id] = weights["ngrams.rows.weight"][old_id]
                bias[new_id] = weights["ngrams.bias"][old_id]
        return {"ngrams.tokens": tokens, "ngrams.rows.weight": rows, "ngrams.bias": bias}

    def _classes(self, units: Targets) -> np.ndarray:
        vocabulary = self.encoder.model_config.vocabulary
        return np.where(units.target < 0, units.token, vocabulary + units.target)

    def _generate(
        self, generator: NgramGenerator, x: Tensor, text: Layout, units: Targets
    ) -> Tensor:
        """The generator's logits for each unit. It reads the text without the queries."""
        x = generator.narrow(self.encoder.place(x[:, : text.ids.shape[1]], text))
        at_masks = units.row, units.slot
        states = States(generator.stack, x, text, at_masks).at(*at_masks)
        return self.ngrams.logits(generator.head, states, self.encoder.tokens.weight)

    def _insert_samples(
        self, x: Tensor, layout: Layout, units: Targets, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Replaces the masks of the sampled units with the generator's samples.

        It also returns, as [row * slot], 1 where a sample differs from the text, and 0 elsewhere.
        """
        device = x.device
        indices = np.flatnonzero(units.kind == EditKind.SAMPLE)
        sampled = units.where(indices)
        # Sampling by the inverse CDF takes one number per unit, which can follow its example.
        cdf = logits.index_select(0, to_device(indices, device)).float().softmax(-1).cumsum(-1)
        thresholds = (
            to_device(noise.uniform_by_row(self, sampled.row), device)[:, None] * cdf[:, -1:]
        )
        samples = torch.searchsorted(cdf, thresholds)[:, 0].clamp(max=cdf.shape[1] - 1)

        embeddings = torch.cat([self.encoder.tokens.weight, self.ngrams.rows.weight])
        slots = _flat_indices(layout, sampled.row, sampled.slot, device)
        x = x.flatten(0, 1).index_copy(0, slots, F.embedding(samples, embeddings)).view_as(x)
        is_wrong = samples != to_device(self._classes(sampled), device)
        return x, torch.zeros(layout.ids.size, device=device).index_copy(0, slots, is_wrong.float())


def _units(batch: Batch) -> Targets:
    """The first target of each unit."""
    return batch.targets.where(batch.targets.offset == 0)


def _is_detection_target(batch: Batch) -> np.ndarray:
    """[row, slot]: replaced-token detection is scored on all but [CLS], [SEP] and the masks."""
    layout, targets, _ = batch
    is_target = layout.real & batch.scored[:, None]
    is_target[:, 0] = False
    is_target[np.arange(len(is_target)), layout.lengths - 1] = False
    masks = targets.where(targets.kind != EditKind.SAMPLE)
    is_target[masks.row, masks.slot] = False
    return is_target


def _flat_indices(
    layout: Layout, rows: np.ndarray, slots: np.ndarray, device: torch.device
) -> Tensor:
    return to_device(rows * layout.ids.shape[1] + slots, device)


def train(job: Job[ErnieGramSettings]) -> None:
    if job.settings.objective == "contiguous":
        pretrain(job, lambda config, _: MaskedLM(config))
    else:
        lexicon = Ragged.of(column(job.inputs["lexicon"].parts[0].table("lexicon"), "tokens"))
        pretrain(job, lambda config, _: ErnieGram(config, lexicon, job.settings))
