"""ULMFiT (Howard and Ruder 2018). Its first step is the language model that it starts from.

The second goes on with that model on the task's texts. The third trains a classifier, and thaws one
more layer with each pass. Both have a slanted triangle of rates, which fall from layer to layer.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...neural import noise
from ...neural.batches import Layout
from ...neural.devices import send
from ..backbones import Backbone, Passage, passages_of, pick
from ..head import Item, Setup
from ..word_backbone import language_model
from .classify import Classifier, mean_of, most_of, side_by_side

CUT, RATIO = 0.1, 32  # the share of the steps in which the rate rises, and by how many times
FALL = 2.6  # of the rate, from a layer to the one below it
HIDDEN = 50
LANGUAGE_SHARE = 0.5  # of the classifier's steps


def slanted(step: int, steps: int) -> float:
    """The share of the peak rate. Steps count from 0."""
    cut = max(1, int(steps * CUT))
    height = step / cut if step < cut else 1 - (step - cut) / max(1, steps - cut)
    return (1 + height * (RATIO - 1)) / RATIO


class RecurrentBase(Backbone):
    def __init__(self, setup: Setup):
        super().__init__()
        dropout = 0.2 if setup.settings.dropout is None else setup.settings.dropout
        self.tokens = setup.source.tokens
        self.network = language_model(setup.source, setup.loads, dropout)
        self.width = self.network.model_config.width

    def read(self, texts: Sequence[str], words: Any = None) -> list[Passage]:
        return passages_of(self.tokens, texts, None)

    def lay_out(self, passages: Sequence[Passage]) -> Layout:
        start, end = self.tokens.start, self.network.end
        return Layout.of([[start, *passage.ids.tolist()] for passage in passages], end)


class Ulmfit(Classifier):
    epochs = (6, 6)

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self.hidden = nn.Linear(3 * self.base.width * len(self.sides) ** 2, HIDDEN)
        self.norm, self.output = nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, self.outputs)
        self._layers = len(self.base.network.encoder.cells)
        self._first = self._second = self._pass = 1

    def new_base(self, layers: int, more: int) -> Any:
        return RecurrentBase(self.setup)

    def schedule(self, steps: int, steps_a_pass: int) -> int:
        self._first, self._second = int(LANGUAGE_SHARE * steps), steps
        self._pass = max(1, min(steps_a_pass, steps // (self._layers + 3)))
        return self._first + steps

    @property
    def rate(self) -> float:
        return self.settings.rate or 0.01

    def own_rate(self) -> float:
        if self.step <= self._first:
            return self.rate * slanted(self.step - 1, self._first)
        return self.rate * slanted(self.step - 1 - self._first, self._second)

    def rate_scale(self, name: str) -> float:
        return FALL ** -self._depth(name)

    def count(self, item: Item) -> int:
        return item.size + len(self.sides) if self.step <= self._first else 1

    def loss(self, items: Sequence[Item]) -> Tensor:
        passes = (self.step - 1 - self._first) // self._pass
        for name, weight in self.named_parameters():
            weight.requires_grad_(passes < 0 or self._depth(name) <= passes)
        if passes >= 0:
            return super().loss(items)
        network, layout = self.base.network, self.base.lay_out([p for i in items for p in i.given])
        with noise.parts_of(np.arange(len(items)).repeat(len(self.sides))):
            states = pick(network.read(layout).flatten(0, 1), np.flatnonzero(layout.real))
            states = self.dropout(states, layout.real.nonzero()[0])
        following = np.roll(layout.ids, -1, axis=1)  # both the first slot and padding are ends
        return network.softmax.loss(states, following[layout.real])

    def logits(self, given: Sequence[Any]) -> Tensor:
        sides = []
        for layout in map(self.base.lay_out, zip(*given, strict=True)):
            states, real = self.base.network.read(layout), send(layout.real, self.device)
            last = pick(
                states.flatten(0, 1), np.arange(len(real)) * real.shape[1] + layout.lengths - 1
            )
            sides.append(torch.cat([last, most_of(states, real), mean_of(states, real)], dim=1))
        hidden = self.norm(self.hidden(self.dropout(side_by_side(sides)))).relu()
        return self.output(self.dropout(hidden))

    def _depth(self, name: str) -> int:
        """The classifier's is 0, and the embeddings lie deepest."""
        _, is_layer, rest = name.partition(".cells.")
        layer = int(rest.partition(".")[0]) if is_layer else -1
        return self._layers - layer if name.startswith("base.") else 0
