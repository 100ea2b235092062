"""The relation between two mentions, and the types of one."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import spans_in
from ...neural.devices import send
from ..backbones import BackboneSource
from ..head import Item, Setup, TaskHead, commonest
from .classify import Classifier, mean_of, most_of


class Mentioned(nn.Module):
    def __init__(self, head: TaskHead, mentions: int):
        super().__init__()
        self.hidden = nn.Linear((2 * mentions + 2) * head.base.width, 2 * head.settings.hidden)
        self.output, self.dropout = (
            nn.Linear(2 * head.settings.hidden, len(head.labels)),
            head.dropout,
        )

    def forward(self, base: Any, given: Sequence[Any]) -> Tensor:
        """A mention is the mean and the maximum of its words, and so is the text."""
        states = base([passage for passage, _ in given])
        marks = np.zeros((len(given[0][1]), *states.shape[:2]), np.bool_)
        for row, (_, own) in enumerate(given):
            marks[:, row, : own.shape[1]] = own
        pooled = [f(states, own) for own in send(marks, states.device) for f in (mean_of, most_of)]
        hidden = self.hidden(self.dropout(torch.cat(pooled, dim=1)))
        return self.output(self.dropout(F.gelu(hidden)))


def _read(head: TaskHead, examples: Sequence[Example]) -> list[tuple[int, Any]]:
    found = []
    for passage, example in zip(head.read_words(examples), examples, strict=True):
        words = np.array(spans_in(example)).reshape(-1, 2)
        starts, ends = np.array([*example["mentions"], (0, len(example["text"]))]).T[..., None]
        found.append((len(passage.ids), (passage, (words[:, 0] < ends) & (starts < words[:, 1]))))
    return found


class Relation(Classifier):
    is_deep = True

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.mentioned = Mentioned(self, 2)

    def read(self, examples: Sequence[Example]) -> list[tuple[int, Any]]:
        return _read(self, examples)

    def logits(self, given: Sequence[Any]) -> Tensor:
        return self.mentioned(self.base, given)


class Typing(TaskHead):
    """Gives the likeliest type, and all that are likelier than not."""

    measure, is_deep, epochs = "types", True, (20, 30)

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.mentioned = Mentioned(self, 1)
        self.mentioned.output.bias.data = torch.tensor(setup.lexicon["shares"]).logit(1e-4)

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        counts = Counter(label for example in examples for label in example["labels"])
        return {"labels": [*counts], "shares": [n / len(examples) for n in counts.values()]}

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        return [
            Item(*read, training and [self.ids[label] for label in example["labels"]])
            for read, example in zip(_read(self, examples), examples, strict=True)
        ]

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits = self.mentioned(self.base, [item.given for item in items])
        wanted = np.zeros(logits.shape, np.float32)
        for row, item in enumerate(items):
            wanted[row, item.wanted] = 1
        return F.binary_cross_entropy_with_logits(
            logits, send(wanted, self.device), reduction="sum"
        )

    def answer(self, items: Sequence[Item]) -> list[Example]:
        rows = self.mentioned(self.base, [item.given for item in items]).float().cpu().numpy()
        chosen = (np.argsort(-row)[: max(1, (row > 0).sum())] for row in rows)
        return [{"labels": [self.labels[id] for id in ids]} for ids in chosen]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        return [{"labels": [commonest(x for e in train for x in e["labels"])]}] * len(examples)
