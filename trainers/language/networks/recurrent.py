"""Language models that read from a state: of a window, of plain recurrence, or of LSTM cells."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...neural.batches import Batch, Layout
from ...neural.devices import send
from ...neural.transformer.blocks import LayerCache
from ...neural.transformer.layers import Dropout
from ...neural.transformer.model_config import ModelConfig
from ..predictor import Predictor, at_targets
from .cells import Elman, Lstm, Window
from .softmax import Softmax

EMBEDDING_STD = 0.1
UNGATED_RATE = 0.1


class RowDropout(Dropout):
    """One mask for all the slots of a row (Gal and Ghahramani 2016)."""

    def forward(self, x: Tensor, owners: np.ndarray | None = None) -> Tensor:
        return x * super().forward(torch.ones_like(x[:, :1]), owners) if self.rate else x


class Tower(nn.Module):
    """The layers, from vectors to vectors of the same width."""

    def __init__(self, shape: ModelConfig, weight_drop: float = 0):
        super().__init__()
        self.cells, self.dropout = nn.ModuleList(), RowDropout(shape.dropout)
        widths = [shape.width, *[shape.inner] * (shape.layers - 1), shape.width]
        for layer, sizes in enumerate(pairwise(widths)):
            if shape.cell == "window":
                self.cells.append(Window(*sizes, window=1 if layer else shape.window))
            else:
                is_plain = shape.cell == "rnn"
                self.cells.append(Elman(*sizes) if is_plain else Lstm(*sizes, weight_drop))

    def forward(
        self, x: Tensor, positions: np.ndarray | None, past: LayerCache | None = None
    ) -> Tensor:
        past = {} if past is None else past
        places = None if positions is None else send(np.ascontiguousarray(positions), x.device)
        for layer, cell in enumerate(self.cells):
            x, past[str(layer)] = cell(self.dropout(x), places, past.get(str(layer)))
        return x


class Head(nn.Module):
    def __init__(self, shape: ModelConfig):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.clusters = nn.Linear(shape.width, len(shape.cutoffs)) if shape.cutoffs else None


class Recurrent(Predictor):
    reach, overlap = 1024, 128

    def __init__(self, shape: ModelConfig, end: int, settings: Any = None):
        super().__init__(shape, end, settings)
        self.encoder = Tower(shape, getattr(settings, "weight_drop", 0))
        self.encoder.tokens, self.head = nn.Embedding(shape.vocabulary, shape.width), Head(shape)
        self.output = None if shape.tied else nn.Linear(shape.width, shape.vocabulary, bias=False)
        self.token_dropout = Dropout(getattr(settings, "embedding_drop", 0))
        for term in ("activation", "slowness"):
            if weight := getattr(settings, f"{term}_penalty", 0):
                self.terms[term] = weight

    @torch.no_grad()
    def initialise(self) -> None:
        self.encoder.tokens.weight.normal_(std=EMBEDDING_STD)

    @torch.no_grad()
    def favour(self, frequencies: np.ndarray) -> None:
        head, *tails = torch.from_numpy(frequencies).float().tensor_split(self.model_config.cutoffs)
        self.head.bias.copy_(torch.cat([head, *(own / own.sum() for own in tails)]).log())
        if self.head.clusters is not None:
            self.head.clusters.bias.copy_(torch.stack([own.sum() for own in tails]).log())

    def rate_scale(self, name: str) -> float:
        """With no gate to damp it, plain recurrence soon saturates at the full rate."""
        return UNGATED_RATE if self.model_config.cell == "rnn" and ".cells." in name else 1.0

    @property
    def softmax(self) -> Softmax:
        weight = (self.output or self.encoder.tokens).weight
        return Softmax(weight, self.head.bias, self.model_config.cutoffs, self.head.clusters)

    def look_up(self, ids: np.ndarray) -> Tensor:
        own = send(np.ascontiguousarray(ids), self.head.bias.device)
        if not self.token_dropout.rate:
            return self.encoder.tokens(own)
        kept = self.token_dropout.shared(torch.ones_like(self.head.bias))
        return self.encoder.tokens(own) * kept[own, None]

    def read(self, layout: Layout, past: LayerCache | None = None) -> Tensor:
        return self.encoder(self.look_up(layout.ids), layout.positions, past)

    def _regularised(self, states: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        dropped, losses = at_targets(self.encoder.dropout(states), batch), {}
        if "activation" in self.terms:
            losses["activation"] = dropped.square().mean(dim=1).sum()
        if "slowness" in self.terms:
            changes = states.diff(dim=1, prepend=states[:, :1])
            losses["slowness"] = at_targets(changes, batch).square().mean(dim=1).sum()
        return dropped, losses
