"""A tag for each word: from a transformer's state, from a window of words, or by TagLM."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ...transforms.text.labelled.files import Example
from ...transforms.text.labelled.tags import OUTSIDE, spans_of, tags_of
from ...transforms.text.labelled.words import spans_in, words_in
from ..neural.devices import send
from .bases import Passage, Source, padded, real_of
from .crf import Crf
from .head import Head, Item, Setup, commonest, small_linear

REACH = 2  # words on each side of a window's centre


class Linear(Head):
    def __init__(self, setup: Setup, layers: int = 0):
        super().__init__(setup, layers)
        self.measure = setup.lexicon["measure"]
        self.output = small_linear(self.base.width, len(self.labels))

    @classmethod
    def gather(cls, examples: Sequence[Example], how: Any, source: Source) -> dict[str, Any]:
        if "tags" in examples[0]:
            return {"measure": "tags"}
        tags = {tag for example in examples for tag in tags_of(example)} - {OUTSIDE}
        return {"measure": "spans", "labels": [OUTSIDE, *sorted(tags, key=lambda t: (t[2:], t))]}

    def logits(self, passages: Sequence[Passage]) -> Tensor:
        return self.output(self.dropout(self.base(passages)))

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        return [
            Item(len(p.ids), (p, spans_in(e)), training and [self.ids[tag] for tag in tags_of(e)])
            for p, e in zip(self.read_words(examples), examples, strict=True)
            if p.words or not training
        ]

    def count(self, item: Item) -> int:
        return len(item.wanted)

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits = self.logits([item.given[0] for item in items]).flatten(0, 1)
        wanted = send(padded([item.wanted for item in items], -1).ravel(), self.device)
        return F.cross_entropy(logits, wanted, ignore_index=-1, reduction="sum")

    def choose(self, passages: Sequence[Passage]) -> Tensor:
        return self.logits(passages).argmax(dim=2)

    def answer(self, items: Sequence[Item]) -> list[Example]:
        passages, words = zip(*(item.given for item in items), strict=True)
        rows = zip(self.choose(passages).tolist(), words, strict=True)
        return [self._told([self.labels[id] for id in ids[: len(own)]], own) for ids, own in rows]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Each word's commonest tag."""
        seen = defaultdict(Counter)
        for example in train:
            for word, tag in zip(words_in(example), tags_of(example), strict=True):
                seen[word][tag] += 1
        best = {w: commonest(own) for w, own in seen.items()}
        other = commonest(tag for example in train for tag in tags_of(example))
        return [self._told([best.get(w, other) for w in words_in(e)], e["words"]) for e in examples]

    def their_head(self) -> tuple[str, dict[str, str]] | None:
        if not self.on_transformer or self.base.family == "t5":
            return None
        name = "score" if self.base.family == "llama" else "classifier"
        return "ForTokenClassification", {"output": name}

    def _told(self, tags: list[str], words: Any) -> Example:
        is_plain = self.measure == "tags"
        return {"words": words, "tags": tags} if is_plain else {"spans": spans_of(tags, words)}


class Window(Linear):
    """Collobert et al. (2011): one hidden layer over a word and those beside it."""

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.hidden = nn.Conv1d(self.base.width, self.how.hidden, 2 * REACH + 1, padding=REACH)
        self.output = nn.Linear(self.how.hidden, len(self.labels))

    def logits(self, passages: Sequence[Passage]) -> Tensor:
        x = self.base(passages) * real_of([p.words for p in passages], self.device)[..., None]
        hidden = self.hidden(self.dropout(x).transpose(1, 2)).transpose(1, 2)
        return self.output(self.dropout(hidden.tanh()))


class TagLm(Linear):
    """Peters et al. (2017): two layers of LSTMs, and a CRF."""

    def __init__(self, setup: Setup):
        super().__init__(setup, 2)
        self.crf = Crf(len(self.labels))

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits, wanted = self.logits([i.given[0] for i in items]), [i.wanted for i in items]
        return self.crf.loss(
            logits, send(padded(wanted), self.device), real_of(wanted, self.device)
        )

    def choose(self, passages: Sequence[Passage]) -> Tensor:
        return self.crf.best(
            self.logits(passages), real_of([p.words for p in passages], self.device)
        )
