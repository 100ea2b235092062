"""A label or a score for a text or a pair: from a transformer's pooled state, or from words."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.splits import are_scores
from ...encoders.sentences import pool
from ...hub.embedder import Embedder
from ...neural.devices import send
from ...neural.objective import summed_loss
from ..backbones import BackboneSource, real_of
from ..head import Item, Setup, TaskHead, commonest, small_linear
from ..transformer_backbone import Piece

# By family: the activation after the pooler, its name, and that of the output layer.
_TWO_LAYERS = "classifier.dense", "classifier.out_proj"
POOLERS: dict[str, tuple[Any, str, str]] = {
    "bert": (torch.tanh, "bert.pooler.dense", "classifier"),
    "distilbert": (F.relu, "pre_classifier", "classifier"),
    "roberta": (torch.tanh, *_TWO_LAYERS),
    "xlm-roberta": (torch.tanh, *_TWO_LAYERS),
    "roformer": (F.gelu, *_TWO_LAYERS),
    "modernbert": (None, "", "classifier"),
    "gpt2": (None, "", "score"),
    "llama": (None, "", "score"),
}


class Classifier(TaskHead):
    """A subclass gives `logits`. Where the labels are scores, the one logit is the score."""

    def __init__(self, setup: Setup, layers: int = 1):
        super().__init__(setup, layers)
        self.measure = "classes" if self.labels else "scores"
        self.outputs, self.sides = len(self.labels) or 1, setup.lexicon.get("sides", ["text"])

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        labels = [example["label"] for example in examples]
        sides = ["text", *examples[0].keys() & {"pair"}]
        regression = getattr(how, "regression", False)
        if regression or (regression is None and are_scores(labels)):
            values = [*map(score_of, labels)]
            return {"sides": sides, "labels": [], "moments": [np.mean(values), np.std(values) or 1]}
        if len({*labels}) < 2:
            raise TextmillError(
                f"Every training example has the label {labels[0]!r}. Check columns."
            )
        return {"sides": sides}

    def logits(self, given: Sequence[Any]) -> Tensor:
        raise NotImplementedError

    def read(self, examples: Sequence[Example]) -> list[tuple[int, Any]]:
        """Each one's size, and what `logits` is given of it."""
        sides = (self.base.read([example[side] for example in examples]) for side in self.sides)
        return [(sum(len(p.ids) for p in own), own) for own in zip(*sides, strict=True)]

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        if any(("pair" in example) != ("pair" in self.sides) for example in examples):
            wanted = "pairs of texts" if "pair" in self.sides else "single texts, and no pairs"
            raise TextmillError(f"This model reads {wanted}.")
        number = self.ids.get if self.labels else score_of
        return [
            Item(*read, number(example["label"]) if training else None)
            for read, example in zip(self.read(examples), examples, strict=True)
        ]

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits, wanted = self.logits([i.given for i in items]), np.array([i.wanted for i in items])
        if self.labels:
            return summed_loss(logits, wanted)
        mean, spread = self.setup.lexicon["moments"]
        scores = send(((wanted - mean) / spread).astype(np.float32), logits.device)
        return (logits[:, 0] - scores).square().sum()

    def answer(self, items: Sequence[Item]) -> list[Example]:
        logits = self.logits([item.given for item in items]).float()
        if not self.labels:
            mean, spread = self.setup.lexicon["moments"]
            return [{"score": mean + spread * score} for score in logits[:, 0].tolist()]
        best = zip(*(own.tolist() for own in logits.softmax(dim=1).max(dim=1)), strict=True)
        return [{"label": self.labels[id], "probability": chance} for chance, id in best]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        own = {"label": commonest(e["label"] for e in train)} if self.labels else {"score": 0.0}
        return [own] * len(examples)


class PooledClassifier(Classifier):
    """It reads an encoder's first state, GPT's last, the mean of T5's, or an embedder's vector."""

    def __init__(self, setup: Setup):
        super().__init__(setup)
        width = self.base.width
        self.activation, *self._names = POOLERS.get(self.base.family, (torch.tanh, "", ""))
        self.embedder = (
            None if setup.settings.plain_encoder else Embedder.stored(setup.source.files)
        )
        if self.embedder:  # a new layer between its vector and the labels would only blur that
            self.embedder.require_known_modules(setup.source.name)
            self.activation, self._names = None, ["", ""]
            self.base.length = min(self.base.length, self.embedder.length)
            width *= len(self.embedder.pooling)
        self.pooler = small_linear(width, width) if self.activation else None
        self.output = small_linear(width, self.outputs, not self.base.model_config.causal)

    def read(self, examples: Sequence[Example]) -> list[tuple[int, Any]]:
        rows, room = [], self.base.room(len(self.sides))
        if embedder := self.embedder:
            examples = [e | {s: embedder.prompted(e[s]) for s in self.sides} for e in examples]
        for size, passages in super().read(examples):
            if size > room:
                self.flaws[f"Examples cut to {self.base.length} tokens (length)"] += 1
            shortest = min(len(p.ids) for p in passages) if len(passages) > 1 else 0
            most = max(room // len(passages), room - shortest)
            rows.append((min(size, room), [Piece(p, 0, min(most, len(p.ids))) for p in passages]))
        return rows

    def logits(self, given: Sequence[Any]) -> Tensor:
        layout, shape = self.base.lay_out(given)[0], self.base.model_config
        if self.embedder:
            states = pool(self.embedder, self.base.tokens, self.base.bare_states(layout), layout)
            if self.embedder.normalize:  # to the size of a state, which the rate is made for
                states = states * math.sqrt(states.shape[1])
        elif shape.decoder_layers:
            states = mean_of(self.base.states(layout), send(layout.real, self.device))
        else:
            slots = (layout.lengths[:, None] - 1) * shape.causal
            states = self.base.states(layout, np.arange(layout.ids.shape[1]) == slots)
        states = self.activation(self.pooler(states)) if self.activation and self.pooler else states
        return self.output(self.dropout(states))

    def their_head(self) -> tuple[str, dict[str, str]] | None:
        names = {ours: n for ours, n in zip(("pooler", "output"), self._names, strict=True) if n}
        return ("ForSequenceClassification", names) if names else None

    def exported(self) -> Any:
        if (head := super().exported()) and not self.labels:  # theirs gives the score as it is
            (mean, spread), name = self.setup.lexicon["moments"], self._names[1]
            if f"{name}.bias" not in head.weights:
                return None
            head.weights[f"{name}.weight"] = head.weights[f"{name}.weight"] * spread
            head.weights[f"{name}.bias"] = head.weights[f"{name}.bias"] * spread + mean
        return head


class Bag(Classifier):
    """The mean and the maximum of the words. Of a pair, also how its sides differ and agree."""

    layers = 0

    def __init__(self, setup: Setup):
        super().__init__(setup, self.layers)
        width = 2 * self.base.width * len(self.sides) ** 2
        self.hidden = nn.Linear(width, self.settings.hidden)
        self.output = nn.Linear(self.settings.hidden, self.outputs)

    def logits(self, given: Sequence[Any]) -> Tensor:
        sides = []
        for passages in zip(*given, strict=True):
            states, real = self.base(passages), real_of([p.words for p in passages], self.device)
            sides.append(torch.cat([mean_of(states, real), most_of(states, real)], dim=1))
        return self.output(self.dropout(self.hidden(self.dropout(side_by_side(sides))).relu()))


class Lstm(Bag):
    layers = 1


def score_of(label: str) -> float:
    try:
        if math.isfinite(value := float(label)):
            return value
    except ValueError:
        pass
    raise TextmillError(
        f"The labels are scores, and {label!r} is no number such as 4.5. Correct it in the file or "
        "with relabel, or set regression=false if the labels are classes."
    )


def side_by_side(sides: list[Tensor]) -> Tensor:
    more = [(sides[0] - sides[1]).abs(), sides[0] * sides[1]] if len(sides) > 1 else []
    return torch.cat(sides + more, dim=1)


def mean_of(states: Tensor, real: Tensor) -> Tensor:
    return (states * real[..., None]).sum(dim=1) / real.sum(dim=1, keepdim=True).clamp(min=1)


def most_of(states: Tensor, real: Tensor) -> Tensor:
    return states.masked_fill(~real[..., None], -1e4).amax(dim=1) * real.any(dim=1, keepdim=True)
