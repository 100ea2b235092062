"""What both parsers share, and the biaffine graph parser (Dozat and Manning 2017)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ....schemas.errors import TextmillError
from ....transforms.text.labelled.files import Example
from ...neural.devices import send
from ...neural.objective import summed_loss
from ...neural.transformer.onednn_linear import Linear
from ..backbones import BackboneSource, padded, pick, real_of
from ..head import Item, Setup, TaskHead, commonest
from .trees import edmonds, eisner

TAG, LABEL = 32, 64  # widths


class Parser(TaskHead):
    measure, is_deep = "arcs", True

    def __init__(self, setup: Setup, layers: int):
        more = TAG * (setup.settings.tags != "none")
        super().__init__(setup, layers, more)
        self._tags = {tag: id for id, tag in enumerate(setup.lexicon["tags"], 1)}
        self.tags = nn.Embedding(1 + len(self._tags), TAG) if more else None
        self.width = self.base.width + more * self.on_transformer
        self.root = nn.Parameter(torch.zeros(1, 1, self.width))

    @classmethod
    def gather(
        cls, examples: Sequence[Example], how: Any, source: BackboneSource
    ) -> dict[str, Any]:
        arcs = (arc for e in examples for arc in zip(e["heads"], e["relations"], strict=True))
        tags = sorted({tag for example in examples for tag in example.get(how.tags, ())})
        return {"tags": tags, "root": commonest(name for head, name in arcs if not head)}

    def wanted(self, example: Example) -> Any:
        """None if it cannot learn from it."""
        return example["heads"], [self.ids[name] for name in example["relations"]]

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        items, column = [], self.settings.tags
        for passage, example in zip(self.read_words(examples), examples, strict=True):
            if self.tags and {*example.get(column, "_")} == {"_"}:
                raise TextmillError(
                    f"This parser reads the {column} tags, so it needs CoNLL-U with those."
                )
            tags = [self._tags.get(tag, 0) for tag in example.get(column, ())]
            if (wanted := training and self.wanted(example)) is not None:
                items.append(Item(len(passage.words), (passage, tags), wanted))
        return items

    def states(self, items: Sequence[Item]) -> Tensor:
        """[row, word, width], with the root first."""
        passages, tags = zip(*(item.given for item in items), strict=True)
        more = [self.tags(send(padded(tags), self.device))] if self.tags else []
        x = (
            torch.cat([self.base(passages), *more], 2)
            if self.on_transformer
            else self.base(passages, *more)
        )
        return self.dropout(torch.cat([self.root.expand(len(x), -1, -1), x], dim=1))

    def told(self, heads: list[int], logits: np.ndarray) -> Example:
        """From [word, label]. Only the root's child has the root's label."""
        root = self.setup.lexicon["root"]
        best = np.where(np.array(self.labels) == root, -np.inf, logits).argmax(axis=1)
        names = [self.labels[id] if head else root for head, id in zip(heads, best, strict=False)]
        return {"heads": heads, "relations": names}

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        """Each word hangs on the next, by the commonest relation."""
        name = commonest(name for example in train for name in example["relations"])
        sizes = (len(example["words"]) for example in examples)
        return [{"heads": [*range(2, n + 1), 0], "relations": [name] * n} for n in sizes]


class Graph(Parser):
    epochs = (10, 15)

    def __init__(self, setup: Setup):
        super().__init__(setup, 2)
        self._sizes = [2 * self.settings.hidden] * 2 + [LABEL] * 2
        self.views = Linear(self.width, sum(self._sizes))
        self.arc = Linear(self._sizes[0], self._sizes[0])  # its bias is the heads' own term
        self.label = Linear(LABEL + 1, (LABEL + 1) * len(self.labels), bias=False)
        for weight in (*self.arc.parameters(), self.label.weight):
            nn.init.zeros_(weight)

    def count(self, item: Item) -> int:
        return item.size

    def scores(self, items: Sequence[Item]) -> tuple[Tensor, Tensor, Tensor]:
        """[row, word, head], and the views of each word as a child and a head, for the labels."""
        views = self.dropout(F.leaky_relu(self.views(self.states(items)), 0.1))
        child, head, *others = views.split(self._sizes, dim=2)
        real = real_of(
            [range(item.size + 1) for item in items] + [range(views.shape[1])], self.device
        )[:-1]
        arcs = (self.arc(child) @ head.transpose(1, 2)).float().masked_fill(~real[:, None], -1e4)
        child, head = (F.pad(own, (0, 1), value=1).flatten(0, 1) for own in others)
        return arcs, child, head

    def label_logits(
        self, child: Tensor, head: Tensor, heads: Sequence[Any], slots: int
    ) -> tuple[Tensor, np.ndarray]:
        """For all words in reading order, with their places among the slots."""
        places = np.concatenate(
            [row * slots + 1 + np.arange(len(h)) for row, h in enumerate(heads)]
        )
        above = places // slots * slots + np.concatenate(heads).astype(np.int64)
        forms = self.label(pick(child, places)).unflatten(1, (len(self.labels), -1))
        return (forms * pick(head, above)[:, None]).sum(dim=2), places

    def loss(self, items: Sequence[Item]) -> Tensor:
        arcs, child, head = self.scores(items)
        heads, labels = zip(*(i.wanted for i in items), strict=True)
        logits, places = self.label_logits(child, head, heads, arcs.shape[1])
        attached = summed_loss(pick(arcs.flatten(0, 1), places), np.concatenate(heads))
        return attached + summed_loss(logits, np.concatenate(labels))

    def answer(self, items: Sequence[Item]) -> list[Example]:
        arcs, child, head = self.scores(items)
        decode = eisner if self.settings.decoder == "eisner" else edmonds
        rows = zip(
            arcs.log_softmax(dim=2).cpu().numpy(), (item.size for item in items), strict=True
        )
        heads = [decode(own[: size + 1, : size + 1]) if size else [] for own, size in rows]
        logits = self.label_logits(child, head, heads, arcs.shape[1])[0].float().cpu().numpy()
        return [*map(self.told, heads, np.split(logits, np.cumsum([*map(len, heads)])))]
