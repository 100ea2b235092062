"""Two LSTMs that share only their embeddings. One reads forwards and one backwards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...job import Job
from ...neural.batches import Batch, Layout
from ...neural.transformer.model_config import ModelConfig
from ..neural import NeuralModel, read_predictor, teach
from .recurrent import Recurrent, Tower


class BiLm(Recurrent):
    def __init__(self, shape: ModelConfig, end: int, settings: Any = None):
        super().__init__(shape, end, settings)
        self.reverse = Tower(shape, getattr(settings, "weight_drop", 0))
        self.terms["previous"] = 1.0

    def read_back(self, ids: np.ndarray, positions: np.ndarray | None = None) -> Tensor:
        """Each slot's state has seen its own token and those after it."""
        flipped = None if positions is None else positions[:, ::-1]
        return self.reverse(self.look_up(ids[:, ::-1]), flipped).flip(1)

    def counts(self, batch: Batch) -> dict[str, int]:
        return super().counts(batch) | {"previous": len(batch.targets.row)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        losses, (row, slot, token, *_) = super().forward(batch), batch.targets
        following = np.full_like(batch.layout.ids, self.end)
        following[row, slot] = token
        states, own = self._regularised(self.read_back(following, batch.layout.positions), batch)
        own["previous"] = self.softmax.loss(states, batch.layout.ids[row, slot])
        return {term: loss + own.get(term, 0) for term, loss in losses.items()}


class BiModel(NeuralModel):
    """It scores and writes with its forward half."""

    @classmethod
    def of(cls, files: Mapping[str, Path]) -> Self:
        return cls(*read_predictor(files, BiLm))

    @torch.no_grad()
    def contextual(self, text: str) -> tuple[list[str], np.ndarray]:
        """The text's tokens, and for each the last layers' states: forward, then backward."""
        ids = self.tokens.ids(text)
        framed = np.array([[self.tokens.start, *ids, self.end]])
        states = self.network.read(Layout.full(framed)), self.network.read_back(framed)
        names = [self.tokens.spell([id]).removeprefix(" ") for id in ids]
        return names, torch.cat(states, dim=2)[0, 1:-1].cpu().numpy()


def train(job: Job) -> None:
    teach(job, BiLm, BiModel)
