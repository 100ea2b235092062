"""ERNIE-Gram (Xiao et al. 2021): a masked n-gram is one mask, and one class of the softmax.

A unit's class is its token's id, or for an n-gram its id after all of those.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...schemas.arrow.tables import Edit
from ...schemas.methods import encoders
from ...transforms.text.kernels.arrays import Ragged, column
from ...transforms.text.masking.lexicon import LONGEST_NGRAM
from ..job import Job
from ..neural import noise
from ..neural.batches import Batch, Layout, Targets
from ..neural.devices import send
from ..neural.objective import Objective, summed_loss
from ..neural.transformer.model import Stack
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear
from .masked_lm import MaskedLM, States, TokenHead
from .pretraining import pretrain
from .queries import with_queries

HEAD_WIDTH = 64


class NgramEmbeddings(nn.Module):
    """Their rows of the embeddings, and the tokens of each, padded with -1."""

    tokens: Tensor

    def __init__(self, shape: ModelConfig, lexicon: Ragged):
        super().__init__()
        tokens = np.full((len(lexicon.lengths), LONGEST_NGRAM), -1)
        tokens[np.arange(LONGEST_NGRAM) < lexicon.lengths[:, None]] = lexicon.values
        self.register_buffer("tokens", torch.from_numpy(tokens))
        self.rows = nn.Embedding(len(tokens), shape.width)
        self.bias = nn.Parameter(torch.zeros(len(tokens)))

    def logits(self, head: TokenHead, states: Tensor, embeddings: Tensor) -> Tensor:
        """Over the joint vocabulary."""
        mixed = head.transform(states)
        parts = linear(mixed, embeddings, head.bias), linear(mixed, self.rows.weight, self.bias)
        return torch.cat(parts, dim=-1)


class Generator(nn.Module):
    """A third as wide as the main model, with whose embeddings it reads and predicts."""

    def __init__(self, shape: ModelConfig):
        super().__init__()
        heads = max(1, shape.width // 3 // HEAD_WIDTH)
        size = shape.layers, heads * HEAD_WIDTH, heads, shape.vocabulary, shape.length
        own = ModelConfig(*size, shape.dropout, positions="relative")
        if shape.attention != "full":
            sparse = {"attention": shape.attention, "attention_size": shape.attention_size}
            own = replace(own, positions="rotary", **sparse)
        self.narrow, self.stack = Linear(shape.width, own.width), Stack(own)
        self.head = TokenHead(shape, own.width)


class ErnieGram(MaskedLM):
    """The explicit objective, and on request the comprehensive one and the generator."""

    def __init__(self, shape: ModelConfig, lexicon: Ragged, settings: encoders.ErnieGramSettings):
        super().__init__(shape)
        self.ngrams, self.terms = NgramEmbeddings(shape, lexicon), {"units": 1.0}
        self.queries = self.generator = self.detector = None
        if settings.objective == "comprehensive":
            self.queries = nn.Embedding(LONGEST_NGRAM, shape.width)  # added to the mask's vector
            self.terms["tokens"] = 1.0
        if settings.generates:
            self.generator = Generator(shape)
            layers = Linear(shape.width, shape.width), nn.GELU(), Linear(shape.width, 1)
            self.detector = nn.Sequential(*layers)
            self.terms |= {"generator": 1.0, "rtd": settings.detection_weight, "replaced": 0.0}

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        units = self._classes(_units(batch))
        known = {"units": units, "tokens": batch.targets.token, "generator": units}
        return {term: known[term] for term in self.terms if term in known}

    def counts(self, batch: Batch) -> dict[str, int]:
        judged = int(_judged(batch).sum())
        return dict.fromkeys(self.terms, judged) | super().counts(batch)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        hidden, units, embeddings = batch.targets, _units(batch), self.encoder.tokens.weight
        layout, asked = with_queries(batch) if self.queries else (batch.layout, hidden.slot)
        masks, classes = (units.row, units.slot), self._classes(units)
        x, losses = self.encoder.look_up(layout.ids), {}

        rows, slots = np.nonzero(_judged(batch) & bool(self.generator))
        judged, replaced = (rows, slots), None
        if self.generator:
            logits = self._generate(self.generator, x, batch.layout, units)
            losses["generator"] = summed_loss(logits, classes)
            x, replaced = self._fill_in(x, layout, units, logits.detach())
        if self.queries:
            numbers = self.queries(send(hidden.offset, x.device))
            x = (
                x.flatten(0, 1)
                .index_add(0, _flat(layout, hidden.row, asked, x), numbers)
                .view_as(x)
            )

        x = self.encoder.place(x, layout)
        states = States(self.encoder, x, layout, masks, (hidden.row, asked), judged)
        logits = self.ngrams.logits(self.head, states.at(*masks), embeddings)
        losses["units"] = summed_loss(logits, classes)
        if self.queries:
            losses["tokens"] = summed_loss(self.logits(states.at(hidden.row, asked)), hidden.token)
        if self.detector and replaced is not None:
            truth = replaced.index_select(0, _flat(layout, *judged, x))
            guess = self.detector(states.at(*judged))[:, 0]
            losses["rtd"] = F.binary_cross_entropy_with_logits(guess, truth, reduction="sum")
            losses["replaced"] = truth.sum()
        return losses

    def for_probe(self) -> Objective:
        """What fine-tuning keeps."""
        with torch.device("meta"):
            plain = MaskedLM(self.encoder.model_config)
        plain.encoder, plain.head = self.encoder, self.head
        return plain

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """An n-gram keeps its row if it had one. A new one starts as the mean of its tokens."""
        tokens = self.ngrams.tokens
        lengths = (tokens >= 0).sum(dim=1)
        bags = tokens[tokens >= 0], weights["encoder.tokens.weight"], lengths.cumsum(0) - lengths
        rows = F.embedding_bag(*bags)
        bias = torch.zeros(len(rows))
        before = weights.get("ngrams.tokens", tokens[:0]).tolist()
        ids = {tuple(ngram): id for id, ngram in enumerate(before)}
        for new, ngram in enumerate(tokens.tolist()):
            if (old := ids.get(tuple(ngram))) is not None:
                rows[new] = weights["ngrams.rows.weight"][old]
                bias[new] = weights["ngrams.bias"][old]
        return {"ngrams.tokens": tokens, "ngrams.rows.weight": rows, "ngrams.bias": bias}

    def _classes(self, units: Targets) -> np.ndarray:
        return np.where(
            units.target < 0, units.token, self.encoder.model_config.vocabulary + units.target
        )

    def _generate(self, generator: Generator, x: Tensor, text: Layout, units: Targets) -> Tensor:
        x = generator.narrow(self.encoder.place(x[:, : text.ids.shape[1]], text))
        states = States(generator.stack, x, text, (units.row, units.slot)).at(units.row, units.slot)
        return self.ngrams.logits(generator.head, states, self.encoder.tokens.weight)

    def _fill_in(
        self, x: Tensor, layout: Layout, units: Targets, logits: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Puts samples in place of their masks. Says of every slot whether it is now wrong."""
        numbers = np.flatnonzero(units.kind == Edit.SAMPLE)
        rising = logits.index_select(0, send(numbers, x.device)).float().softmax(-1).cumsum(-1)
        drawn = send(noise.draw(self, units.row[numbers]), x.device)[:, None] * rising[:, -1:]
        samples = torch.searchsorted(rising, drawn)[:, 0].clamp(max=rising.shape[1] - 1)
        table = torch.cat([self.encoder.tokens.weight, self.ngrams.rows.weight])
        places = _flat(layout, units.row[numbers], units.slot[numbers], x)
        wrong = samples != send(self._classes(units)[numbers], x.device)
        return (
            x.flatten(0, 1).index_copy(0, places, F.embedding(samples, table)).view_as(x),
            torch.zeros(layout.ids.size, device=x.device).index_copy(0, places, wrong.float()),
        )


def _units(batch: Batch) -> Targets:
    return batch.targets.where(batch.targets.offset == 0)


def _judged(batch: Batch) -> np.ndarray:
    """[row, slot]: where replaced-token detection is scored: all the text but its masks."""
    layout, hidden, _ = batch
    judged = layout.real & batch.scored[:, None]
    judged[:, 0] = judged[np.arange(len(judged)), layout.lengths - 1] = False
    masks = hidden.where(hidden.kind != Edit.SAMPLE)
    judged[masks.row, masks.slot] = False
    return judged


def _flat(layout: Layout, rows: np.ndarray, slots: np.ndarray, like: Tensor) -> Tensor:
    return send(rows * layout.ids.shape[1] + slots, like.device)


def train(job: Job) -> None:
    if job.settings.objective == "contiguous":
        return pretrain(job, lambda shape, _: MaskedLM(shape))
    lexicon = Ragged.of(column(job.inputs["lexicon"].parts[0].table("lexicon"), "tokens"))
    pretrain(job, lambda shape, _: ErnieGram(shape, lexicon, job.settings))
