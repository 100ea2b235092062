"""Words under a task's head: their spelling, vectors that are learned, and those that are given.

What is given stays as it is: word vectors, or the states of a recurrent language model.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from ...schemas.errors import TextmillError
from ...transforms.text.labelled.words import Span, find_words
from ...transforms.text.words.orthography import Orthography
from ..language.networks.bilm import BiLm
from ..language.networks.recurrent import Recurrent
from ..neural import noise
from ..neural.batches import Layout
from ..neural.devices import send
from ..neural.transformer.layers import Dropout
from .backbones import Backbone, BackboneSource, Passage, padded, passages_of, pick

LEARNED, LETTER, SPELLED = 64, 16, 64  # widths
LETTERS = 16  # of a word: its first and last, if it has more
BYTES = 256
FORGOTTEN = 0.05  # of the words in training, which pass for unknown ones


def common_words(words: Iterable[str]) -> list[str]:
    return [word for word, n in Counter(words).most_common(100_000) if n > 1]


def language_model(source: BackboneSource, loads: bool, dropout: float = 0) -> Any:
    start = source.start
    kind = BiLm if start.model_config.cell == "bilm" else Recurrent
    (
        network := kind(replace(start.model_config, dropout=dropout), source.tokens.id("sep"))
    ).initialise()
    if loads:
        start.load_into(network)
    return network


class BiLstm(nn.Module):
    """Each direction reads its row from the start, so padding changes nothing."""

    def __init__(self, width: int, hidden: int):
        super().__init__()
        self.ahead, self.back = (nn.LSTM(width, hidden, batch_first=True) for _ in range(2))

    def forward(self, x: Tensor, lengths: Sequence[int]) -> Tensor:
        slots, ends = np.arange(x.shape[1]), np.c_[[*lengths]]
        turned = np.where(slots < ends, ends - 1 - slots, slots) + np.c_[: len(x)] * len(slots)
        back = self.back(pick(x.flatten(0, 1), turned))[0]
        return torch.cat([self.ahead(x)[0], pick(back.flatten(0, 1), turned)], dim=2)


class WordBase(Backbone):
    """As in TagLM, a language model's states join after the first of several `layers` of LSTMs."""

    def __init__(
        self,
        source: BackboneSource,
        how: Any,
        known: list[str],
        orthography: Orthography,
        layers: int,
        more: int = 0,
    ):
        """It is to be given `more` numbers for each word."""
        super().__init__()
        self.source, self._is_random = source, how.random
        self._orthography = orthography
        self._known = {word: id for id, word in enumerate(known, 1)}
        self.learned = nn.Embedding(1 + len(known), LEARNED)
        self.letters = nn.Embedding(1 + BYTES, LETTER, 0)
        nn.init.normal_(self.learned.weight, std=0.1)
        self.filters = nn.Conv1d(LETTER, SPELLED, 3, padding=1)
        self.dropout = Dropout(0.3 if how.dropout is None else how.dropout)
        self._given = lru_cache(1 << 18)(self._vector)
        self.frozen, late = None, 0
        if source.checkpoint:
            self.frozen = language_model(source, not how.random).requires_grad_(False)
            late = self.frozen.model_config.width * (1 + isinstance(self.frozen, BiLm))
        self.width = LEARNED + SPELLED + more + len(self._given(""))
        self._joins, self.layers = int(layers > 1), nn.ModuleList()
        for layer in range(layers):
            self.layers.append(BiLstm(self.width + late * (layer == self._joins), how.hidden))
            self.width = 2 * how.hidden
        self.width += late * (not layers)

    def read(
        self, texts: Sequence[str], words: Sequence[Sequence[Span]] | None = None
    ) -> list[Passage]:
        words = words or [find_words(text, self._orthography) for text in texts]
        if self.frozen:
            return passages_of(self.source.tokens, texts, words)
        spelled = ([text[a:b] for a, b in own] for text, own in zip(texts, words, strict=True))
        return [Passage(slots := np.arange(len(own)), slots, slots, own) for own in spelled]

    def forward(self, passages: Sequence[Passage], more: Tensor | None = None) -> Tensor:
        numbers = dict[str, int]({"": 0})
        places = padded([[numbers.setdefault(w, len(numbers)) for w in p.words] for p in passages])
        x = pick(self._inputs([*numbers]), places)
        x = x if more is None else torch.cat([x, more], dim=2)
        for layer in range(len(self.layers) or 1):
            if self.frozen and layer == self._joins:
                x = torch.cat([x, self._states(passages)], dim=2)
            if self.layers:
                x = self.layers[layer](self.dropout(x), [len(p.words) for p in passages])
        return x

    def _inputs(self, words: list[str]) -> Tensor:
        device, half = self.learned.weight.device, LETTERS // 2
        words = [*map(self._orthography.plain, words)]
        ids = np.array([self._known.get(self._orthography.lowercase(word), 0) for word in words])
        if self.training:
            ids[noise.draw_for(self, ids) < FORGOTTEN] = 0
        letters = np.zeros((len(words), LETTERS), np.int64)
        for row, data in zip(letters, map(str.encode, words), strict=True):
            row[: len(data)] = [byte + 1 for byte in data[:half] + data[half:][-half:]]
        spelled = self.filters(self.letters(send(letters, device)).transpose(1, 2)).amax(dim=2)
        given = send(np.stack([*map(self._given, words)]), device)
        return torch.cat([self.learned(send(ids, device)), spelled.tanh(), given], dim=1)

    def _vector(self, word: str) -> np.ndarray:
        """Its numbers have a mean square of 1/4, whichever method made it."""
        if not (vectors := self.source.vectors):
            return np.zeros(0, np.float32)
        own, width = None, vectors.vectors.shape[1]
        forms = word, self._orthography.lowercase(word)
        known = next((form for form in forms if form in vectors), None)
        if known and self._is_random:
            own = np.random.default_rng(xxhash.xxh3_64_intdigest(vectors[known].tobytes())).normal(
                size=width
            )
        elif known or (vectors.subwords and word and not self._is_random):
            with suppress(TextmillError):
                own = vectors[known or word]
        own = np.zeros(width) if own is None else own
        return (own * width**0.5 / 2 / max(1e-12, np.linalg.norm(own))).astype(np.float32)

    @torch.no_grad()
    def _states(self, passages: Sequence[Passage]) -> Tensor:
        network: Any = self.frozen
        start = self.source.tokens.start
        layout = Layout.of([[start, *p.ids.tolist(), network.end] for p in passages])
        states = [network.read(layout)]
        if isinstance(network, BiLm):  # it forgets the padding, as it does a gap between texts
            states.append(network.read_back(layout.ids, np.where(layout.real, 0, -1)))
        places = (
            padded([p.firsts for p in passages]) + 1 + np.c_[: len(passages)] * layout.ids.shape[1]
        )
        own = pick(torch.cat(states, dim=2).flatten(0, 1), places)
        return F.layer_norm(own, own.shape[2:]) / 2
