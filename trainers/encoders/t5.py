"""T5 (Raffel et al. 2020): an encoder reads masked text, and a decoder writes what was masked."""

import re

import numpy as np
from torch import Tensor

from ...schemas.methods.encoders import T5Settings
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..job import Job
from ..neural.batches import Batch, Layout
from ..neural.devices import to_device
from ..neural.objective import Objective, with_only_mlm
from ..neural.transformer.blocks import LayerCache, Memory
from ..neural.transformer.model import Stack, Transformer, additive_mask
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear
from ..neural.transformer.packing import Packing
from ..neural.vocabulary_loss import vocabulary_loss
from .decoder_targets import decoder_targets
from .pretraining import pretrain

ATTENTION_RATE_SCALE = 0.1


class T5(Objective):
    def __init__(self, config: ModelConfig, tokenizer: TextTokenizer):
        super().__init__()
        self.encoder = Transformer(config)
        self.decoder = Stack(config, decodes=True)
        self.output = None if config.tied else Linear(config.width, config.vocabulary, bias=False)
        self.sentinels = tokenizer.sentinels
        _, self.end, self.start = tokenizer.frame  # The decoder starts with the padding token.
        self.terms = {"decoder": 1.0}
        self.unscored_ids: list[int] = []

    def rate_scale(self, name: str) -> float:
        """T5 does not scale its attention logits, so at the full rate they soon swamp the bias."""
        return ATTENTION_RATE_SCALE if re.search(r"\.(qkv|query|key_value)\.", name) else 1.0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        targets, is_scored = self._targets(batch)
        return dict.fromkeys(self.terms, targets.ids[is_scored])

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        targets, is_scored = self._targets(batch)
        shifted = np.roll(targets.ids, 1, axis=1)
        shifted[:, 0] = self.start
        states = self.decode(self.encode(batch.layout), targets._replace(ids=shifted))
        scored = to_device(np.flatnonzero(is_scored), states.device)
        logits = self.logits(states.flatten(0, 1).index_select(0, scored))
        return dict.fromkeys(self.terms, vocabulary_loss(logits, targets.ids[is_scored]))

    def read(self, layout: Layout) -> Tensor:
        return self.encoder(layout)

    def encode(self, layout: Layout) -> Memory:
        states = self.encoder(layout)
        mask = additive_mask(layout.real[:, None], states.device)
        return Memory(states, mask, Packing.of(layout.real, states.device))

    def decode(self, memory: Memory, layout: Layout, past: LayerCache | None = None) -> Tensor:
        x = self.encoder.look_up(layout.ids)
        return self.decoder.read(x, layout, memory=memory, past=past)

    def logits(self, states: Tensor) -> Tensor:
        config = self.encoder.model_config
        if config.scaled_output:
            states = states * config.width**-0.5
        return linear(states, (self.output or self.encoder.tokens).weight)

    def for_probe(self) -> Objective:
        """The same network, scored on the masked text alone, as an encoder is."""
        probe = with_only_mlm(self)
        probe.unscored_ids = [*self.sentinels, self.end]
        return probe

    def _targets(self, batch: Batch) -> tuple[Layout, np.ndarray]:
        """What the decoder should write, and which of its slots are scored."""
        rows = decoder_targets(batch, self.sentinels, self.end)
        targets = Layout.of([row or [self.start] for row in rows], pad=self.start)
        is_scored = targets.real & batch.scored[:, None] & ~np.isin(targets.ids, self.unscored_ids)
        return targets, is_scored


def train(job: Job[T5Settings]) -> None:
    pretrain(job, T5)
