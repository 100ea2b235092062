"""The relation between two mentions, and the types of one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.config.tasks import TaskSettings
from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.words import word_spans_of
from ...neural.devices import to_device
from ..backbones import Backbone, BackboneInput, BackboneSource
from ..head import HeadSetup, Item, Lexicon, TaskHead, most_common
from .classify import Classifier, masked_max, masked_mean


class MarkedText(NamedTuple):
    text: BackboneInput
    masks: np.ndarray  # [span, word]: the words of each mention, and last those of the whole text


class MentionPooler(nn.Module):
    """One hidden layer over the mean and the maximum of each mention's words, and of the text's."""

    def __init__(self, head: TaskHead, mentions: int):
        super().__init__()
        self.hidden = nn.Linear(2 * (mentions + 1) * head.base.width, 2 * head.settings.hidden)
        self.output = nn.Linear(2 * head.settings.hidden, len(head.labels))
        self.dropout = head.dropout

    def forward(self, backbone: Backbone, inputs: Sequence[MarkedText]) -> Tensor:
        states = backbone([marked.text for marked in inputs])
        masks = np.zeros((len(inputs[0].masks), *states.shape[:2]), np.bool_)  # [span, row, word]
        for row, marked in enumerate(inputs):
            masks[:, row, : marked.masks.shape[1]] = marked.masks
        pooled = []
        for mask in to_device(masks, states.device):
            pooled += [masked_mean(states, mask), masked_max(states, mask)]
        hidden = self.hidden(self.dropout(torch.cat(pooled, dim=1)))
        return self.output(self.dropout(F.gelu(hidden)))


def _encode_mentions(head: TaskHead, examples: Sequence[Example]) -> list[Item]:
    items = []
    for text, example in zip(head.tokenize_words(examples), examples, strict=True):
        word_starts, word_ends = np.array(word_spans_of(example)).reshape(-1, 2).T
        starts, ends = np.array([*example["mentions"], (0, len(example["text"]))]).T
        overlaps = (word_starts < ends[:, None]) & (starts[:, None] < word_ends)
        items.append(Item(size=len(text.ids), inputs=MarkedText(text, overlaps)))
    return items


class RelationClassifier(Classifier):
    is_deep = True

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self.mentioned = MentionPooler(self, mentions=2)

    def encode(self, examples: Sequence[Example]) -> list[Item]:
        return _encode_mentions(self, examples)

    def logits(self, inputs: Sequence[MarkedText]) -> Tensor:
        return self.mentioned(self.base, inputs)


class EntityTyper(TaskHead):
    """Predicts the likeliest type, and all that are likelier than not."""

    measure = "types"
    is_deep = True
    pretrained_epochs = 20
    scratch_epochs = 30

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self.mentioned = MentionPooler(self, mentions=1)
        frequencies = torch.tensor(setup.lexicon["shares"])
        self.mentioned.output.bias.data = frequencies.logit(eps=1e-4)

    @classmethod
    def build_lexicon(
        cls, examples: Sequence[Example], settings: TaskSettings, source: BackboneSource
    ) -> Lexicon:
        counts = Counter(label for example in examples for label in example["labels"])
        frequencies = [count / len(examples) for count in counts.values()]
        return {"labels": list(counts), "shares": frequencies}

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items = _encode_mentions(self, examples)
        if not training:
            return items
        return [
            item._replace(target=[self.label_ids[label] for label in example["labels"]])
            for item, example in zip(items, examples, strict=True)
        ]

    def loss(self, items: Sequence[Item]) -> Tensor:
        logits = self.mentioned(self.base, [item.inputs for item in items])
        targets = np.zeros(logits.shape, np.float32)
        for row, item in enumerate(items):
            targets[row, item.target] = 1
        return F.binary_cross_entropy_with_logits(
            logits, to_device(targets, self.device), reduction="sum"
        )

    def answer(self, items: Sequence[Item]) -> list[Example]:
        logits = self.mentioned(self.base, [item.inputs for item in items])
        predictions = []
        for row in logits.float().cpu().numpy():
            ids = np.argsort(-row)[: max(1, (row > 0).sum())]
            predictions.append({"labels": [self.labels[id] for id in ids]})
        return predictions

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        commonest = most_common(label for example in train for label in example["labels"])
        return [{"labels": [commonest]}] * len(examples)
