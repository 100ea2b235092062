"""A tag for each word: from a transformer's state, from a window of words, or by TagLM."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....transforms.text.labelled.affixes import Affixes
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.tags import OUTSIDE, spans_of, tags_of
from ....transforms.text.labelled.words import spans_in, words_in
from ...neural.devices import send
from ..backbones import BackboneSource, Passage, padded, passages_of, real_of
from ..head import Item, Setup, TaskHead, commonest, small_linear
from .crf import Crf

REACH = 2  # words on each side of a window's centre
LATER_WORDS = 7  # of one token, that are told apart after its first


class Linear(TaskHead):
    def __init__(self, setup: Setup, layers: int = 0):
        super().__init__(setup, layers)
        self.measure = setup.lexicon["measure"]
        self.affixes = Affixes.read(setup.lexicon)
        self.output = small_linear(self.base.width, len(self.labels))
        self.later = None
        if setup.lexicon.get("shared_tokens"):
            self.later = small_linear(self.base.width, LATER_WORDS * len(self.labels))

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        if "tags" in examples[0]:
            return {"measure": "tags"}
        affixes = Affixes.learn(examples)
        examples = [*map(affixes.divide, examples)]
        tags = {tag for example in examples for tag in tags_of(example)} - {OUTSIDE}
        labels = [OUTSIDE, *sorted(tags, key=lambda t: (t[2:], t))]
        is_shared = cls is not Window and _tags_share_tokens(examples, source)
        return {
            "measure": "spans",
            "labels": labels,
            "shared_tokens": is_shared,
        } | affixes.as_lexicon()

    def logits(self, passages: Sequence[Passage]) -> Tensor:
        """Words in one token have one state, so each later one has an output layer of its own."""
        states = self.dropout(self.base(passages))  # [row, word, width]
        if self.later is None:
            return self.output(states)
        logits = torch.cat([self.output(states), self.later(states)], dim=2)
        ranks = padded(
            [np.arange(len(p.firsts)) - p.firsts.searchsorted(p.firsts) for p in passages]
        )
        chosen = F.one_hot(send(ranks.clip(max=LATER_WORDS), self.device), 1 + LATER_WORDS)
        return (logits.unflatten(2, (1 + LATER_WORDS, -1)) * chosen[..., None]).sum(dim=2)

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        examples = [*map(self.affixes.divide, examples)]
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
        train, examples = ([*map(self.affixes.divide, own)] for own in (train, examples))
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


def _tags_share_tokens(examples: Sequence[Example], source: BackboneSource) -> bool:
    """Whether a transformer's token holds letters with different tags, as one for 서울은 would."""
    if source.kind != "transformer":
        return False
    texts, words = [e["text"] for e in examples], [*map(spans_in, examples)]
    for example, passage in zip(examples, passages_of(source.tokens, texts, words), strict=True):
        tagged = zip(passage.firsts.tolist(), tags_of(example), passage.words, strict=True)
        letters = [(token, tag) for token, tag, word in tagged if word[:1].isalpha()]
        if any(a[0] == b[0] and a[1] != b[1] for a, b in pairwise(letters)):
            return True
    return False


class Window(Linear):
    """Collobert et al. (2011): one hidden layer over a word and those beside it."""

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.hidden = nn.Conv1d(self.base.width, self.settings.hidden, 2 * REACH + 1, padding=REACH)
        self.output = nn.Linear(self.settings.hidden, len(self.labels))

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
