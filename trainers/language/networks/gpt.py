"""GPT (Radford et al. 2019): a transformer whose tokens see only those before them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ....schemas.methods.language import NeuralLanguageSettings
from ...neural.batches import Layout
from ...neural.transformer.blocks import LayerCache
from ...neural.transformer.initialisation import initialise_plainly
from ...neural.transformer.model_config import ModelConfig
from ...neural.transformer.packing import Packing
from ...neural.transformer.wrapped import make_transformer
from ..predictor import Predictor
from ..sequences import GAP
from .softmax import Softmax

# The modern preset's embeddings are not its output layer, so they can be large and learn fast.
MODERN_EMBEDDING_STD = 0.5
MODERN_EMBEDDING_RATE_SCALE = 8.0


class Gpt(Predictor):
    def __init__(
        self, config: ModelConfig, end: int, settings: NeuralLanguageSettings | None = None
    ):
        super().__init__(config, end, settings)
        self.encoder = make_transformer(config)
        self.output = None
        if not config.tied:
            self.output = nn.Linear(config.width, config.vocabulary, bias=False)
        self.scoring_window = config.length
        self.scoring_overlap = config.length // 2
        self._is_modern = getattr(settings, "preset", "") == "modern"

    @torch.no_grad()
    def initialise(self) -> None:
        initialise_plainly(self)
        residual_scale = 0 if self._is_modern else 1 / math.sqrt(2 * self.model_config.layers)
        for block in self.encoder.blocks:
            for name in ("out.weight", "down.weight"):
                block.get_parameter(name).mul_(residual_scale)
        if self._is_modern:
            self.embeddings.weight.normal_(std=MODERN_EMBEDDING_STD)

    def rate_scale(self, name: str) -> float:
        if self._is_modern and name == "encoder.tokens.weight":
            return MODERN_EMBEDDING_RATE_SCALE
        return 1.0

    def uses_muon(self, name: str) -> bool:
        return self._is_modern and ".blocks." in name and "norm" not in name

    @property
    def embeddings(self) -> nn.Embedding:
        return self.encoder.tokens

    @property
    def softmax(self) -> Softmax:
        return Softmax((self.output or self.embeddings).weight)

    def read(self, layout: Layout, past: LayerCache | None = None) -> Tensor:
        return self.encoder(_without_gaps(layout), past=past)

    def read_with_keys(
        self, layout: Layout, past: LayerCache | None = None
    ) -> tuple[Tensor, Tensor]:
        """A key is the input of the last feed-forward layer (Khandelwal et al. 2020)."""
        if self.model_config.wrapped:
            return super().read_with_keys(layout, past)
        keys = []
        norm = self.encoder.blocks[-1].get_submodule("output_norm")
        with norm.register_forward_hook(lambda _, __, output: keys.append(output)):
            states = self.read(layout, past)
        return states, Packing.of(_without_gaps(layout).real, states.device).pad(keys[0])


def _without_gaps(layout: Layout) -> Layout:
    """The slots after a row's last text become padding, and any other gap a text of its own."""
    if layout.positions is None:
        return layout
    ends = np.arange(1, layout.ids.shape[1] + 1)
    lengths = (ends * (layout.positions != GAP)).max(axis=1)
    return layout._replace(lengths=lengths, positions=layout.positions.clip(0))
