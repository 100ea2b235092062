"""T5 (Raffel et al. 2020): an encoder reads what is left, and a decoder writes what was hidden."""

import copy
import re

import numpy as np
from torch import Tensor

from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout
from ..neural.devices import send
from ..neural.objective import Objective, summed_loss
from ..neural.transformer.blocks import LayerCache, Memory
from ..neural.transformer.model import Stack, Transformer, additive_mask
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear
from .decoder_targets import decoder_targets
from .pretraining import pretrain

ATTENTION_RATE = 0.1


class T5(Objective):
    def __init__(self, shape: ModelConfig, tokens: TextTokenizer):
        super().__init__()
        self.encoder, self.decoder = Transformer(shape), Stack(shape, decodes=True)
        self.output = None if shape.tied else Linear(shape.width, shape.vocabulary, bias=False)
        self.sentinels, (_, self.end, self.start) = tokens.sentinels, tokens.frame
        self.terms, self.unscored = {"decoder": 1.0}, []

    def rate_scale(self, name: str) -> float:
        """T5 does not scale its attention logits, so at the full rate they soon swamp the bias."""
        return ATTENTION_RATE if re.search(r"\.(qkv|query|key_value)\.", name) else 1.0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        written, scored = self._written(batch)
        return dict.fromkeys(self.terms, written.ids[scored])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        written, scored = self._written(batch)
        shifted = np.roll(written.ids, 1, axis=1)
        shifted[:, 0] = self.start
        states = self.decode(self.encode(batch.layout), written._replace(ids=shifted))
        states = states.flatten(0, 1).index_select(0, send(np.flatnonzero(scored), states.device))
        return dict.fromkeys(self.terms, summed_loss(self.logits(states), written.ids[scored]))

    def read(self, layout: Layout) -> Tensor:
        return self.encoder(layout)

    def encode(self, layout: Layout) -> Memory:
        states = self.encoder(layout)
        return Memory(states, additive_mask(layout.real[:, None], states.device))

    def decode(self, memory: Memory, written: Layout, past: LayerCache | None = None) -> Tensor:
        x = self.encoder.look_up(written.ids)
        return self.decoder.read(x, written, memory=memory, past=past)

    def logits(self, states: Tensor) -> Tensor:
        shape = self.encoder.model_config
        states = states * shape.width**-0.5 if shape.scaled_output else states
        return linear(states, (self.output or self.encoder.tokens).weight)

    def for_probe(self) -> Objective:
        """Scored on the hidden text alone, as an encoder is."""
        same = copy.copy(self)
        same.terms, same.unscored = {"mlm": 1.0}, [*self.sentinels, self.end]
        return same

    def _written(self, batch: Batch) -> tuple[Layout, np.ndarray]:
        rows = decoder_targets(batch, self.sentinels, self.end)
        written = Layout.of([row or [self.start] for row in rows], self.start)
        return written, written.real & batch.scored[:, None] & ~np.isin(written.ids, self.unscored)


def train(job: Job) -> None:
    pretrain(job, T5)
