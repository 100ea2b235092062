"""ULMFiT (Howard and Ruder 2018). Its first stage is the language model that it starts from.

The second stage fine-tunes that model on the task's texts. The third trains a classifier, and
unfreezes one more layer in each epoch. Both have slanted triangular learning rates, which fall
from each layer to the one below.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ....transforms.text.labelled.words import Span
from ...neural import noise
from ...neural.batches import Layout
from ...neural.devices import to_device
from ..backbones import Backbone, BackboneInput, gather_rows, tokenize_texts
from ..head import HeadSetup, Item
from ..word_backbone import recurrent_lm
from .classify import Classifier, masked_max, masked_mean, pair_features, pair_features_width

CUT_FRACTION = 0.1  # the share of the steps in which the learning rate rises
PEAK_RATIO = 32  # of the highest learning rate to the lowest
LAYER_RATIO = 2.6  # of a layer's learning rate to that of the layer below it
HIDDEN_WIDTH = 50
LM_STEPS_FRACTION = 0.5  # of the classifier's steps


def slanted_triangle(step: int, steps: int) -> float:
    """Returns the learning rate as a share of its peak. Steps count from 0."""
    cut = max(1, int(steps * CUT_FRACTION))
    height = step / cut if step < cut else 1 - (step - cut) / max(1, steps - cut)
    return (1 + height * (PEAK_RATIO - 1)) / PEAK_RATIO


class RecurrentBackbone(Backbone):
    def __init__(self, setup: HeadSetup):
        super().__init__()
        dropout = 0.2 if setup.settings.dropout is None else setup.settings.dropout
        self.tokenizer = setup.source.tokenizer
        self.network = recurrent_lm(setup.source, setup.loads_weights, dropout)
        self.width = self.network.model_config.width

    def tokenize(
        self, texts: Sequence[str], word_spans: Sequence[Sequence[Span]] | None = None
    ) -> list[BackboneInput]:
        return tokenize_texts(self.tokenizer, texts, word_spans=None)

    def collate(self, texts: Sequence[BackboneInput]) -> Layout:
        """Rows open with the start token, and are padded with the end token."""
        rows = [[self.tokenizer.start, *text.ids.tolist()] for text in texts]
        return Layout.of(rows, self.network.end)


class Ulmfit(Classifier):
    pretrained_epochs = 6
    scratch_epochs = 6

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        width = pair_features_width(3 * self.base.width, len(self.text_keys))
        self.hidden = nn.Linear(width, HIDDEN_WIDTH)
        self.norm = nn.LayerNorm(HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, self.output_width)
        self._lstm_layers = len(self.base.network.encoder.cells)
        self._lm_steps = 1
        self._classifier_steps = 1
        self._steps_per_unfreezing = 1

    def build_backbone(self, lstm_layers: int, extra_width: int) -> Backbone:
        return RecurrentBackbone(self.setup)

    def plan_steps(self, steps: int, steps_per_epoch: int) -> int:
        self._lm_steps = int(LM_STEPS_FRACTION * steps)
        self._classifier_steps = steps
        # A short training unfreezes faster, so that every layer gets its turn.
        self._steps_per_unfreezing = max(1, min(steps_per_epoch, steps // (self._lstm_layers + 3)))
        return self._lm_steps + steps

    @property
    def learning_rate(self) -> float:
        return self.settings.rate or 0.01

    @property
    def _is_lm_stage(self) -> bool:
        return self.step <= self._lm_steps

    def scheduled_learning_rate(self) -> float:
        if self._is_lm_stage:
            share = slanted_triangle(self.step - 1, self._lm_steps)
        else:
            share = slanted_triangle(self.step - 1 - self._lm_steps, self._classifier_steps)
        return self.learning_rate * share

    def rate_scale(self, name: str) -> float:
        return LAYER_RATIO ** -self._depth(name)

    def count(self, item: Item) -> int:
        """The language model predicts each token, and the end of each text."""
        return item.size + len(self.text_keys) if self._is_lm_stage else 1

    def loss(self, items: Sequence[Item]) -> Tensor:
        if self._is_lm_stage:
            self.requires_grad_(True)
            return self._lm_loss(items)
        unfrozen_depth = (self.step - 1 - self._lm_steps) // self._steps_per_unfreezing
        for name, weight in self.named_parameters():
            weight.requires_grad_(self._depth(name) <= unfrozen_depth)
        return super().loss(items)

    def _lm_loss(self, items: Sequence[Item]) -> Tensor:
        network = self.base.network
        layout = self.base.collate([text for item in items for text in item.inputs])
        with noise.as_parts_of(np.arange(len(items)).repeat(len(self.text_keys))):
            states = gather_rows(network.read(layout).flatten(0, 1), np.flatnonzero(layout.real))
            states = self.dropout(states, layout.real.nonzero()[0])
        # A text's last token is followed by padding or by the row's first token, and both are ends.
        next_ids = np.roll(layout.ids, -1, axis=1)
        return network.softmax.loss(states, next_ids[layout.real])

    def logits(self, inputs: Sequence[Sequence[BackboneInput]]) -> Tensor:
        """Concat pooling: a text is its last state, and the maximum and the mean of all states."""
        vectors = []
        for texts in zip(*inputs, strict=True):  # all the first texts, then any second ones
            layout = self.base.collate(texts)
            states = self.base.network.read(layout)
            mask = to_device(layout.real, self.device)
            last_positions = np.arange(len(texts)) * layout.ids.shape[1] + layout.lengths - 1
            last = gather_rows(states.flatten(0, 1), last_positions)
            pooled = [last, masked_max(states, mask), masked_mean(states, mask)]
            vectors.append(torch.cat(pooled, dim=1))
        hidden = self.norm(self.hidden(self.dropout(pair_features(vectors)))).relu()
        return self.output(self.dropout(hidden))

    def _depth(self, name: str) -> int:
        """The classifier's depth is 0, the top LSTM's is 1, and the embeddings lie deepest."""
        if not name.startswith("base."):
            return 0
        if ".cells." not in name:
            return self._lstm_layers + 1
        layer = int(name.partition(".cells.")[2].partition(".")[0])
        return self._lstm_layers - layer
