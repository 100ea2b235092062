"""GPT (Radford et al. 2019): a transformer whose tokens see only those before them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...neural.batches import Layout
from ...neural.transformer.blocks import LayerCache
from ...neural.transformer.initialisation import initialise_plainly
from ...neural.transformer.model import Transformer
from ...neural.transformer.model_config import ModelConfig
from ..predictor import Predictor
from .softmax import Softmax

# The modern preset's embeddings are no output layer, so they can be large and move fast.
TOKEN_STD, TOKEN_RATE = 0.5, 8.0


class Gpt(Predictor):
    def __init__(self, shape: ModelConfig, end: int, settings: Any = None):
        super().__init__(shape, end, settings)
        self.encoder, self.reach, self.overlap = Transformer(shape), shape.length, shape.length // 2
        self.output = None if shape.tied else nn.Linear(shape.width, shape.vocabulary, bias=False)
        self._is_modern = getattr(settings, "preset", "") == "modern"

    @torch.no_grad()
    def initialise(self) -> None:
        initialise_plainly(self)
        for block in self.encoder.blocks:
            for layer in (block.out, block.down):
                layer.weight *= (
                    0 if self._is_modern else 1 / math.sqrt(2 * self.model_config.layers)
                )
        if self._is_modern:
            self.encoder.tokens.weight.normal_(std=TOKEN_STD)

    def rate_scale(self, name: str) -> float:
        return TOKEN_RATE if self._is_modern and name == "encoder.tokens.weight" else 1.0

    def orthogonalises(self, name: str) -> bool:
        return self._is_modern and ".blocks." in name and "norm" not in name

    @property
    def softmax(self) -> Softmax:
        return Softmax((self.output or self.encoder.tokens).weight)

    def read(self, layout: Layout, past: LayerCache | None = None) -> Tensor:
        if (
            positions := layout.positions
        ) is not None:  # texts that share a row see only themselves
            texts, is_plain = np.cumsum(positions <= 0, axis=1), not (positions[:, 1:] == 0).any()
            own = {"positions": positions.clip(0), "visible": texts[:, :, None] == texts[:, None]}
            layout = Layout.full(layout.ids) if is_plain else layout._replace(**own)
        return self.encoder(layout, past=past)

    def read_with_keys(
        self, layout: Layout, past: LayerCache | None = None
    ) -> tuple[Tensor, Tensor]:
        """A key is the input of the last feed-forward layer (Khandelwal et al. 2020)."""
        keys, norm = [], self.encoder.blocks[-1].output_norm
        with norm.register_forward_hook(lambda _, __, normed: keys.append(normed)):
            return self.read(layout, past), keys[0]
