"""Two LSTMs that share only their embeddings. One reads forwards and one backwards."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ....schemas.methods.language import BiLmSettings, NeuralLanguageSettings
from ...job import Job
from ...neural.batches import Batch, Layout
from ...neural.transformer.model_config import ModelConfig
from ..neural import NeuralModel, read_predictor, train_and_publish
from .recurrent import CellStack, RecurrentLm


class BiLm(RecurrentLm):
    def __init__(
        self, config: ModelConfig, end: int, settings: NeuralLanguageSettings | None = None
    ):
        super().__init__(config, end, settings)
        self.reverse = CellStack(config, weight_drop=getattr(settings, "weight_drop", 0))
        self.terms["previous"] = 1.0

    def read_backward(self, ids: np.ndarray, positions: np.ndarray | None = None) -> Tensor:
        """Each slot's state has seen its own token and those after it."""
        flipped_positions = None if positions is None else positions[:, ::-1]
        return self.reverse(self.look_up(ids[:, ::-1]), flipped_positions).flip(1)

    def counts(self, batch: Batch) -> dict[str, int]:
        return super().counts(batch) | {"previous": len(batch.targets.row)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The backward LSTM reads the forward one's targets, and predicts its inputs."""
        forward_losses = super().forward(batch)
        row, slot, token, *_ = batch.targets
        backward_inputs = np.full_like(batch.layout.ids, self.end)
        backward_inputs[row, slot] = token
        states = self.read_backward(backward_inputs, batch.layout.positions)
        states, backward_losses = self._regularise(states, batch)
        backward_losses["previous"] = self.softmax.loss(states, batch.layout.ids[row, slot])
        return {term: loss + backward_losses.get(term, 0) for term, loss in forward_losses.items()}


class BiLmModel(NeuralModel[BiLm]):
    """A published biLM. It scores and generates with its forward half."""

    @classmethod
    def from_files(cls, files: Mapping[str, Path]) -> Self:
        return cls(*read_predictor(files, BiLm))

    @torch.no_grad()
    def contextual(self, text: str) -> tuple[list[str], np.ndarray]:
        """Returns the text's tokens, and each one's last states: forward, then backward."""
        ids = self.tokens.ids(text)
        framed = np.array([[self.tokens.start, *ids, self.end]])
        forward = self.network.read(Layout.full(framed))
        backward = self.network.read_backward(framed)
        tokens = [self.tokens.spell([id]).removeprefix(" ") for id in ids]
        return tokens, torch.cat([forward, backward], dim=2)[0, 1:-1].cpu().numpy()


def train(job: Job[BiLmSettings]) -> None:
    train_and_publish(job, BiLm, BiLmModel)
