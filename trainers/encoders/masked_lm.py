"""BERT's masked language model (Devlin et al. 2019), which the other objectives add to."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..neural.devices import send
from ..neural.examples import Batch
from ..neural.replica import Objective
from ..neural.transformer import NORM_EPSILON, Shape, Transformer


class TokenHead(nn.Module):
    """Dense, GELU and norm, then the input embeddings as the output layer."""

    def __init__(self, shape: Shape):
        super().__init__()
        self.dense = nn.Linear(shape.width, shape.width)
        self.norm = nn.LayerNorm(shape.width, NORM_EPSILON)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def forward(self, states: Tensor, embeddings: Tensor) -> Tensor:
        return F.linear(self.norm(F.gelu(self.dense(states))), embeddings, self.bias)


class States:
    """The encoder's output at the positions that a loss reads. No others are computed."""

    def __init__(self, encoder: Transformer, batch: Batch, *places: tuple[np.ndarray, np.ndarray]):
        wanted = np.zeros(batch.ids.shape, np.bool_)
        for rows, positions in places:
            wanted[rows, positions] = True
        self._slots = wanted.cumsum().reshape(wanted.shape) - 1
        self._states = encoder(*map(torch.from_numpy, (batch.ids, batch.lengths, wanted)))

    def at(self, rows: np.ndarray, positions: np.ndarray) -> Tensor:
        return self._states.index_select(0, send(self._slots[rows, positions], self._states.device))


def summed_loss(logits: Tensor, tokens: np.ndarray) -> Tensor:
    return F.cross_entropy(logits, send(tokens, logits.device), reduction="sum")


class MaskedLM(Objective):
    terms = ("mlm",)

    def __init__(self, shape: Shape):
        super().__init__()
        self.encoder, self.head = Transformer(shape), TokenHead(shape)

    def counts(self, batch: Batch) -> dict[str, int]:
        return {"mlm": len(batch.targets.token)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        states = States(self.encoder, batch, (batch.targets.row, batch.targets.position))
        return {"mlm": self.masked_loss(states, batch)}

    def masked_loss(self, states: States, batch: Batch) -> Tensor:
        masked = batch.targets
        return summed_loss(self.logits(states.at(masked.row, masked.position)), masked.token)

    def logits(self, states: Tensor) -> Tensor:
        return self.head(states, self.encoder.tokens.weight)
