"""The recurrent encoder and decoder, with global attention (Luong et al. 2015)."""

import numpy as np
import torch
from torch import Tensor, nn

from ...language.networks.cells import Lstm
from ...language.networks.softmax import Softmax
from ...neural.batches import Layout
from ...neural.devices import send
from ...neural.transformer.blocks import LayerCache
from ...neural.transformer.layers import Dropout
from ...neural.transformer.onednn_linear import Linear
from ..word_backbone import BiLstm

SPREAD = 0.1  # of the embeddings, which suits the softmax. The LSTMs read them scaled up to 1.


class Attention(nn.Module):
    """From the decoder's states and the encoder's, to weights as [row, written, source]."""

    def __init__(self, score: str, width: int):
        super().__init__()
        inner = width if score in ("dot", "multiplicative") else max(1, width // 4)
        self.query = (
            nn.Identity() if score in ("dot", "multiplicative") else Linear(width, inner, False)
        )
        self.key = nn.Identity() if score == "dot" else Linear(width, inner, False)
        self.mix = Linear(inner, 1, False) if score == "additive" else None

    def forward(self, states: Tensor, source: Tensor, real: Tensor) -> Tensor:
        q, k = self.query(states), self.key(source)
        scores = self.mix((q[:, :, None] + k[:, None]).tanh())[..., 0] if self.mix else q @ k.mT
        return scores.masked_fill(~real[:, None], -1e4).softmax(dim=2)


class Translator(nn.Module):
    def __init__(self, vocabulary: int, hidden: int, score: str, dropout: float):
        super().__init__()
        width, self.dropout = hidden // 2 * 2, Dropout(dropout)
        self.tokens = nn.Embedding(vocabulary, width)
        self.bias = nn.Parameter(torch.zeros(vocabulary))
        nn.init.normal_(self.tokens.weight, std=SPREAD)
        self.encoder, self.decoder = BiLstm(width, width // 2), Lstm(width, width)
        self.bridge = Linear(width, 2 * width)
        self.attention = None if score == "none" else Attention(score, width)
        self.combine = Linear(width * (1 + bool(self.attention)), width)

    @property
    def softmax(self) -> Softmax:
        return Softmax(self.tokens.weight, self.bias)

    def begin(self, layout: Layout) -> LayerCache:
        """The decoder starts from the last state of each direction."""
        source = self.encoder(self._look_up(layout.ids), layout.lengths)
        ahead, back = source.chunk(2, dim=2)
        last = ahead[torch.arange(len(ahead)), send(layout.lengths - 1, ahead.device)]
        state = self.bridge(torch.cat([last, back[:, 0]], dim=1)).tanh().unflatten(1, (2, -1))
        return {"source": source, "real": send(layout.real, source.device), "state": state}

    def read(self, layout: Layout, past: LayerCache) -> Tensor:
        states, past["state"] = self.decoder(self._look_up(layout.ids), None, past["state"])
        if self.attention:
            weights = self.attention(states, past["source"], past["real"])
            states = torch.cat([weights @ past["source"], states], dim=2)
        return self.dropout(self.combine(states).tanh())

    def _look_up(self, ids: np.ndarray) -> Tensor:
        return self.dropout(self.tokens(send(ids, self.bias.device)) / SPREAD)
