"""BERT's two losses (Devlin et al. 2019), which the other objectives add to. RoBERTa has one."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..neural.batches import Batch, Layout
from ..neural.devices import send
from ..neural.objective import Objective, summed_loss
from ..neural.transformer.layers import norm_of
from ..neural.transformer.model import Around, Stack, Transformer
from ..neural.transformer.model_config import ModelConfig
from ..neural.transformer.onednn_linear import Linear, linear

Places = tuple[np.ndarray, np.ndarray]  # rows and slots


class TokenHead(nn.Module):
    """Dense, GELU and norm, then the input embeddings as the output layer."""

    def __init__(self, shape: ModelConfig, width: int | None = None):
        super().__init__()
        self.dense = Linear(width or shape.width, shape.width, shape.biases)
        self.norm = norm_of(shape)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def forward(self, states: Tensor, embeddings: Tensor) -> Tensor:
        return linear(self.transform(states), embeddings, self.bias)

    def transform(self, states: Tensor) -> Tensor:
        return self.norm(F.gelu(self.dense(states)))


class NextSentence(nn.Module):
    def __init__(self, shape: ModelConfig):
        super().__init__()
        self.pooler, self.classes = Linear(shape.width, shape.width), Linear(shape.width, 2)

    def forward(self, states: Tensor) -> Tensor:
        return self.classes(self.pooler(states).tanh())


class States:
    """The last layer's output at the places that a loss reads. No others are computed."""

    def __init__(
        self, stack: Stack, x: Tensor, layout: Layout, *places: Places, around: Around | None = None
    ):
        wanted = np.zeros(layout.ids.shape, np.bool_)
        for rows, slots in places:
            wanted[rows, slots] = True
        self._numbers = wanted.cumsum().reshape(wanted.shape) - 1
        self._states = stack.read(x, layout, wanted, around=around)

    def at(self, rows: np.ndarray, slots: np.ndarray) -> Tensor:
        return self._states.index_select(0, send(self._numbers[rows, slots], self._states.device))


class MaskedLM(Objective):
    def __init__(self, shape: ModelConfig, next_sentence: bool = False):
        super().__init__()
        self.encoder, self.head = Transformer(shape), TokenHead(shape)
        self.next = NextSentence(shape) if next_sentence else None
        self.terms = {"mlm": 1.0} | ({"nsp": 1.0} if next_sentence else {})

    @torch.no_grad()
    def initialise(self) -> None:
        """For pairs, [CLS] starts with no position, so it looks at all tokens and not at one."""
        if self.next and isinstance(self.encoder.positions, nn.Embedding):
            self.encoder.positions.weight[0] = 0

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        return {"mlm": batch.targets.token} | ({"nsp": batch.labels} if self.next else {})

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.losses(batch)[0]

    def read(self, layout: Layout, wanted: np.ndarray | None = None) -> Tensor:
        return self.encoder(layout, wanted)

    def losses(
        self, batch: Batch, *places: Places, around: Around | None = None
    ) -> tuple[dict[str, Tensor], States]:
        """Also the states, which include those at these `places`."""
        layout, masked, labels = batch
        hidden, firsts = (masked.row, masked.slot), (np.arange(len(labels)), 0 * labels)
        x = self.encoder.place(self.encoder.look_up(layout.ids), layout)
        states = States(self.encoder, x, layout, hidden, firsts, *places, around=around)
        losses = {"mlm": summed_loss(self.logits(states.at(*hidden)), masked.token)}
        if self.next:
            losses["nsp"] = summed_loss(self.next(states.at(*firsts)), labels)
        return losses, states

    def logits(self, states: Tensor) -> Tensor:
        return self.head(states, self.encoder.tokens.weight)
