"""What every task's network offers: its examples as items, their losses, and predictions."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...schemas.errors import TextmillError
from ...transforms.text.labelled.files import Example
from ...transforms.text.labelled.words import spans_in
from ...transforms.text.words.orthography import Orthography
from ..hub.checkpoint import CheckpointHead
from ..hub.embedder import Embedder
from ..hub.families import FAMILIES
from ..neural.objective import Objective
from ..neural.transformer.layers import Dropout
from .backbones import BackboneSource, Passage
from .transformer_backbone import TransformerBase
from .word_backbone import WordBase

NEW_RATE = 3e-3
RATE_BY_WIDTH = 0.0384  # over a transformer's width
PREDICTED_TOKENS = 4096  # at a time


class Item(NamedTuple):
    """What the network is given of an example, or of a part of one."""

    size: int
    given: Any
    wanted: Any = None


@dataclass(frozen=True)
class Setup:
    source: BackboneSource
    settings: Any
    lexicon: dict[str, Any]  # what was gathered from the training examples
    is_published: bool = False

    @property
    def loads(self) -> bool:
        return self.is_published or not self.settings.random

    @property
    def orthography(self) -> Orthography:
        return Orthography(self.lexicon.get("orthography", Orthography.LEGACY))


class TaskHead(Objective):
    """A subclass gives `items`, `loss` and `answer`."""

    epochs: ClassVar[tuple[float, float]] = (3, 10)  # on a transformer, and on words
    measure: str
    # Whether it has layers enough to want the rate of a new network, even on a transformer.
    is_deep: ClassVar[bool] = False
    base: Any
    embedder: Embedder | None = None  # whose vector for a text it reads

    def __init__(self, setup: Setup, layers: int = 1, more: int = 0):
        """On words, its base has so many `layers` of LSTMs."""
        super().__init__()
        self.setup, self.settings, self.terms = setup, setup.settings, {"loss": 1.0}
        self.labels: list[str] = setup.lexicon["labels"]
        self.ids = {label: id for id, label in enumerate(self.labels)}
        self.flaws = Counter[str]()
        self.base = self.new_base(layers, more)
        self.on_transformer = isinstance(self.base, TransformerBase)
        usual = 0.1 if self.on_transformer else 0.3
        self.dropout = Dropout(usual if self.settings.dropout is None else self.settings.dropout)

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        """More for the lexicon, or other `labels`."""
        return {}

    def new_base(self, layers: int, more: int) -> Any:
        source, how, lexicon = self.setup.source, self.settings, self.setup.lexicon
        if source.kind == "transformer":
            return TransformerBase(source, how, self.setup.loads)
        return WordBase(source, how, lexicon["words"], self.setup.orthography, layers, more)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        """Unless it is `training`, one for each example, with nothing wanted."""
        raise NotImplementedError

    def loss(self, items: Sequence[Item]) -> Tensor:
        """The sum over as many things as `count` gives."""
        raise NotImplementedError

    def answer(self, items: Sequence[Item]) -> list[Example]:
        raise NotImplementedError

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """The predictions of the baseline that needs no model."""
        raise NotImplementedError

    def count(self, item: Item) -> int:
        return 1

    def their_head(self) -> tuple[str, dict[str, str]] | None:
        """If `transformers` has its class: how that name ends, and their names of our modules."""
        return None

    def schedule(self, steps: int, steps_a_pass: int) -> int:
        """How many steps it takes in all."""
        return steps

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def is_tuned(self) -> bool:
        """Whether it is on the transformer of a checkpoint, and not on a new one or on words."""
        return self.on_transformer and self.setup.source.kind != "nothing"

    @property
    def rate(self) -> float:
        return self.settings.rate or (
            RATE_BY_WIDTH / self.base.width if self.is_tuned else NEW_RATE
        )

    def rate_scale(self, name: str) -> float:
        is_new = self.on_transformer and self.is_deep and not name.startswith("base.")
        return max(1, NEW_RATE / 2 / (RATE_BY_WIDTH / self.base.width)) if is_new else 1

    def counts(self, batch: Any) -> dict[str, int]:
        return {"loss": sum(map(self.count, batch))}

    def forward(self, batch: Any) -> dict[str, Tensor]:
        return {"loss": self.loss(batch)}

    def read_words(self, examples: Sequence[Example]) -> list[Passage]:
        return self.base.read([e["text"] for e in examples], [*map(spans_in, examples)])

    @torch.no_grad()
    def predict(self, examples: Sequence[Example]) -> list[Example]:
        items, found = self.eval().items(examples, False), dict[int, Example]()
        for some in batches_of([item.size for item in items]):
            found |= zip(some, self.answer([items[number] for number in some]), strict=True)
        return [found[number] for number in range(len(items))]

    @torch.no_grad()
    def inherit(self) -> None:
        """Takes what its checkpoint has of this head: a pooler, or all if the labels are alike."""
        start, theirs = self.setup.source.checkpoint, self.their_head()
        if not (start and theirs and self.setup.loads):
            return
        known = {str(label): int(id) for id, label in (start.config.get("id2label") or {}).items()}
        is_alike = theirs[0] in str(start.config.get("architectures"))
        for ours, name in theirs[1].items():
            name = "next.pooler" if name.endswith("pooler.dense") else name
            for kind, weight in self.get_submodule(ours).named_parameters():
                if (given := start.weights.get(f"{name}.{kind}")) is None:
                    continue
                if ours == "output" and self.labels:
                    if is_alike and self._has_labels_of(known):
                        weight.copy_(given[[known[label] for label in self.labels]])
                elif given.shape == weight.shape and (is_alike or ours != "output"):
                    weight.copy_(given)

    def _has_labels_of(self, known: dict[str, int]) -> bool:
        theirs = f"The start's labels are {', '.join([*known][:10])}"
        if lacking := sorted(self.ids.keys() - known.keys()):
            told = f"{theirs}, so its head is not used. Of the task's (relabel), it lacks"
            if self.settings.epochs == 0:
                raise TextmillError(f"{told} {', '.join(lacking[:10])}.")
            self.flaws[told] = len(lacking)
        elif len(known) > len(self.ids):
            self.flaws[f"{theirs}. Of those, training lacks and it never gives"] = len(known) - len(
                self.ids
            )
        return not lacking

    def exported(self) -> CheckpointHead | None:
        theirs, family = self.their_head(), FAMILIES[self.base.family]
        if not (theirs and family.architecture) or self.base.reads_entities:
            return None
        weights = {
            f"{name}.{kind}": weight.detach().cpu()
            for ours, name in theirs[1].items()
            for kind, weight in self.get_submodule(ours).named_parameters()
        }
        stem = family.architecture.removesuffix("LMHeadModel").partition("For")[0]
        config: dict[str, Any] = {
            "architectures": [stem + theirs[0]],
            "pad_token_id": self.base.pad,
        }
        if self.measure != "answers":
            labels = dict(enumerate(self.labels or ["score"]))
            config |= {"id2label": labels, "label2id": {label: id for id, label in labels.items()}}
        is_modern = self.base.family == "modernbert"
        return CheckpointHead(
            weights, config | ({"classifier_pooling": "cls"} if is_modern else {})
        )


def batches_of(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Their numbers, with like sizes together."""
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    while order:
        rows = max(1, PREDICTED_TOKENS // max(1, sizes[order[-1]]))
        yield order[-rows:]
        del order[-rows:]


def small_linear(width: int, out: int, bias: bool = True) -> nn.Linear:
    """Started as BERT's heads are."""
    layer = nn.Linear(width, out, bias)
    nn.init.normal_(layer.weight, std=0.02)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def commonest(values: Any) -> Any:
    return Counter(values).most_common(1)[0][0]
