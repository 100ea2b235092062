"""Language models that carry a state: a fixed window, plain recurrence, or LSTM cells."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ....schemas.methods.language import NeuralLanguageSettings
from ...neural.batches import Batch, Layout
from ...neural.devices import to_device
from ...neural.transformer.blocks import LayerCache
from ...neural.transformer.layers import Dropout
from ...neural.transformer.model_config import ModelConfig
from ..predictor import Predictor, at_targets
from .cells import ElmanCell, LstmLayer, WindowCell
from .softmax import Softmax

EMBEDDING_STD = 0.1
ELMAN_RATE_SCALE = 0.1


class VariationalDropout(Dropout):
    """Uses one mask for all the slots of a row (Gal and Ghahramani 2016)."""

    def forward(self, x: Tensor, owners: np.ndarray | None = None) -> Tensor:
        if not self.rate:
            return x
        return x * super().forward(torch.ones_like(x[:, :1]), owners)


class CellStack(nn.Module):
    """The hidden layers, whose input and output have the embeddings' width."""

    tokens: nn.Embedding  # only the forward stack has them, under the same key as a transformer

    def __init__(self, config: ModelConfig, weight_drop: float = 0):
        super().__init__()
        self.cells = nn.ModuleList()
        self.dropout = VariationalDropout(config.dropout)
        widths = [config.width, *[config.inner] * (config.layers - 1), config.width]
        for layer, (input_width, output_width) in enumerate(pairwise(widths)):
            if config.cell == "window":
                window = config.window if layer == 0 else 1
                cell = WindowCell(input_width, output_width, window)
            elif config.cell == "rnn":
                cell = ElmanCell(input_width, output_width)
            else:
                cell = LstmLayer(input_width, output_width, weight_drop)
            self.cells.append(cell)

    def forward(
        self, x: Tensor, positions: np.ndarray | None, past: LayerCache | None = None
    ) -> Tensor:
        states = LayerCache() if past is None else past
        device_positions = None
        if positions is not None:
            device_positions = to_device(np.ascontiguousarray(positions), x.device)
        for layer, cell in enumerate(self.cells):
            key = str(layer)
            x, states[key] = cell(self.dropout(x), device_positions, states.get(key))
        return x


class SoftmaxHead(nn.Module):
    """The output bias, and the logits of an adaptive softmax's clusters."""

    def __init__(self, config: ModelConfig):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(config.vocabulary))
        self.clusters = nn.Linear(config.width, len(config.cutoffs)) if config.cutoffs else None


class RecurrentLm(Predictor):
    scoring_window = 1024
    scoring_overlap = 128

    def __init__(
        self, config: ModelConfig, end: int, settings: NeuralLanguageSettings | None = None
    ):
        super().__init__(config, end, settings)
        self.encoder = CellStack(config, weight_drop=getattr(settings, "weight_drop", 0))
        self.encoder.tokens = nn.Embedding(config.vocabulary, config.width)
        self.head = SoftmaxHead(config)
        self.output = None
        if not config.tied:
            self.output = nn.Linear(config.width, config.vocabulary, bias=False)
        self.token_dropout = Dropout(getattr(settings, "embedding_drop", 0))
        if weight := getattr(settings, "activation_penalty", 0):
            self.terms["activation"] = weight
        if weight := getattr(settings, "slowness_penalty", 0):
            self.terms["slowness"] = weight

    @torch.no_grad()
    def initialise(self) -> None:
        self.embeddings.weight.normal_(std=EMBEDDING_STD)

    @torch.no_grad()
    def init_output_bias(self, frequencies: np.ndarray) -> None:
        cutoffs = self.model_config.cutoffs
        common, *tails = torch.from_numpy(frequencies).float().tensor_split(cutoffs)
        self.head.bias.copy_(torch.cat([common, *(tail / tail.sum() for tail in tails)]).log())
        if self.head.clusters is not None:
            self.head.clusters.bias.copy_(torch.stack([tail.sum() for tail in tails]).log())

    def rate_scale(self, name: str) -> float:
        """With no gate to damp it, plain recurrence soon saturates at the full learning rate."""
        return ELMAN_RATE_SCALE if self.model_config.cell == "rnn" and ".cells." in name else 1.0

    @property
    def embeddings(self) -> nn.Embedding:
        return self.encoder.tokens

    @property
    def softmax(self) -> Softmax:
        weight = (self.output or self.embeddings).weight
        return Softmax(weight, self.head.bias, self.model_config.cutoffs, self.head.clusters)

    def look_up(self, ids: np.ndarray) -> Tensor:
        """Embedding dropout zeroes every occurrence of a token (Merity et al. 2018)."""
        device_ids = to_device(np.ascontiguousarray(ids), self.head.bias.device)
        if not self.token_dropout.rate:
            return self.embeddings(device_ids)
        scales = self.token_dropout.shared(torch.ones_like(self.head.bias))  # [vocabulary]
        return self.embeddings(device_ids) * scales[device_ids, None]

    def read(self, layout: Layout, past: LayerCache | None = None) -> Tensor:
        return self.encoder(self.look_up(layout.ids), layout.positions, past)

    def _regularise(self, states: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Adds output dropout, and AWD-LSTM's activation (AR) and temporal (TAR) penalties."""
        dropped = at_targets(self.encoder.dropout(states), batch)
        losses = {}
        if "activation" in self.terms:
            losses["activation"] = dropped.square().mean(dim=1).sum()
        if "slowness" in self.terms:
            changes = states.diff(dim=1, prepend=states[:, :1])
            losses["slowness"] = at_targets(changes, batch).square().mean(dim=1).sum()
        return dropped, losses
