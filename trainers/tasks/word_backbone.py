"""Word features under a task's head: a learned embedding, a character CNN, and pretrained ones.

The pretrained features stay frozen. They are word vectors, or a recurrent language model's states.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from ...schemas.config.tasks import TaskSettings
from ...schemas.errors import TextmillError
from ...transforms.text.labelled.words import Span, find_words
from ...transforms.text.words.orthography import Orthography
from ..language.networks.bilm import BiLm
from ..language.networks.recurrent import RecurrentLm
from ..neural import noise
from ..neural.batches import Layout
from ..neural.devices import full_precision, to_device, widened
from ..neural.transformer.layers import Dropout
from ..vectors.model import WordVectors
from .backbones import (
    Backbone,
    BackboneInput,
    BackboneSource,
    gather_rows,
    pad_rows,
    tokenize_texts,
)

MAX_VOCABULARY = 100_000
EMBEDDING_WIDTH = 64
BYTE_EMBEDDING_WIDTH = 16
CHARACTER_FILTERS = 64
MAX_WORD_BYTES = 16  # a longer word is read by its first and last bytes
WORD_DROPOUT = 0.05  # the share of the words that training treats as unknown


def common_words(words: Iterable[str]) -> list[str]:
    return [word for word, count in Counter(words).most_common(MAX_VOCABULARY) if count > 1]


def recurrent_lm(
    source: BackboneSource, loads_weights: bool, dropout: float = 0
) -> BiLm | RecurrentLm:
    checkpoint = source.required_checkpoint
    config = replace(checkpoint.model_config, dropout=dropout)
    network_class = BiLm if config.cell == "bilm" else RecurrentLm
    network = network_class(config, source.tokenizer.id("sep"))
    network.initialise()
    if loads_weights:
        checkpoint.load_into(network)
    return network


class BiLstm(nn.Module):
    """Each row is reversed within its own length, so padding changes nothing."""

    def __init__(self, width: int, hidden: int):
        super().__init__()
        self.ahead = nn.LSTM(width, hidden, batch_first=True)
        self.back = nn.LSTM(width, hidden, batch_first=True)

    def forward(self, x: Tensor, lengths: Sequence[int] | np.ndarray) -> Tensor:
        """Maps [row, position, width] to [row, position, 2 * hidden]."""
        positions = np.arange(x.shape[1])
        ends = np.array(lengths)[:, None]
        row_starts = np.arange(len(x))[:, None] * len(positions)
        reversal = row_starts + np.where(positions < ends, ends - 1 - positions, positions)
        x = widened(x)
        with full_precision(x.device):
            backward, _ = self.back(gather_rows(x.flatten(0, 1), reversal))
            forward, _ = self.ahead(x)
        return torch.cat([forward, gather_rows(backward.flatten(0, 1), reversal)], dim=2)


class WordBackbone(Backbone):
    """Word features, and any number of bidirectional LSTMs over them.

    As in TagLM, a language model's states join after the first LSTM, if there are several.
    """

    def __init__(
        self,
        source: BackboneSource,
        settings: TaskSettings,
        vocabulary: list[str],
        orthography: Orthography,
        lstm_layers: int,
        extra_width: int = 0,
    ):
        """`extra_width` is that of the `extra_features` that `forward` will be given."""
        super().__init__()
        self.source = source
        self._is_random = settings.random
        self._orthography = orthography
        self._word_ids = {word: index for index, word in enumerate(vocabulary, start=1)}
        self._pretrained_vector = lru_cache(1 << 18)(self._scaled_vector)

        self.learned = nn.Embedding(1 + len(vocabulary), EMBEDDING_WIDTH)
        self.letters = nn.Embedding(1 + 256, BYTE_EMBEDDING_WIDTH, padding_idx=0)
        nn.init.normal_(self.learned.weight, std=0.1)
        self.filters = nn.Conv1d(BYTE_EMBEDDING_WIDTH, CHARACTER_FILTERS, kernel_size=3, padding=1)
        self.dropout = Dropout(0.3 if settings.dropout is None else settings.dropout)
        self.frozen = None
        lm_width = 0
        if source.checkpoint:
            self.frozen = recurrent_lm(source, loads_weights=not settings.random)
            self.frozen.requires_grad_(False)
            directions = 2 if isinstance(self.frozen, BiLm) else 1
            lm_width = directions * self.frozen.model_config.width

        vector_width = len(self._pretrained_vector(""))
        self.width = EMBEDDING_WIDTH + CHARACTER_FILTERS + extra_width + vector_width
        self._layers_before_lm = 1 if lstm_layers > 1 else 0
        self.layers = nn.ModuleList()
        if not lstm_layers:
            self.width += lm_width
        for layer in range(lstm_layers):
            if layer == self._layers_before_lm:
                self.width += lm_width
            self.layers.append(BiLstm(self.width, settings.hidden))
            self.width = 2 * settings.hidden

    def tokenize(
        self, texts: Sequence[str], word_spans: Sequence[Sequence[Span]] | None = None
    ) -> list[BackboneInput]:
        word_spans = word_spans or [find_words(text, self._orthography) for text in texts]
        if self.frozen:
            return tokenize_texts(self.source.tokenizer, texts, word_spans)
        tokenized = []
        for text, spans in zip(texts, word_spans, strict=True):
            positions = np.arange(len(spans))  # without a tokenizer, each word counts as a token
            words = [text[start:end] for start, end in spans]
            tokenized.append(BackboneInput(positions, positions, positions, words))
        return tokenized

    def forward(
        self, texts: Sequence[BackboneInput], extra_features: Tensor | None = None
    ) -> Tensor:
        distinct = {"": 0}  # features are computed once for each distinct word
        word_indices = pad_rows(
            [[distinct.setdefault(word, len(distinct)) for word in text.words] for text in texts]
        )
        x = gather_rows(self._word_features(list(distinct)), word_indices)
        if extra_features is not None:
            x = torch.cat([x, extra_features], dim=2)

        lengths = [len(text.words) for text in texts]
        lstms = list(self.layers)
        for lstm in lstms[: self._layers_before_lm]:
            x = lstm(self.dropout(x), lengths)
        if self.frozen:
            x = torch.cat([x, self._lm_states(self.frozen, texts)], dim=2)
        for lstm in lstms[self._layers_before_lm :]:
            x = lstm(self.dropout(x), lengths)
        return x

    def _word_features(self, words: list[str]) -> Tensor:
        device = self.learned.weight.device
        words = [self._orthography.plain(word) for word in words]
        ids = np.array([self._word_ids.get(self._orthography.lowercase(word), 0) for word in words])
        if self.training:
            ids[noise.uniform_by_key(self, ids) < WORD_DROPOUT] = 0
        characters = self.letters(to_device(_byte_ids(words), device))  # [word, byte, width]
        spelling = self.filters(characters.transpose(1, 2)).amax(dim=2)
        pretrained = to_device(np.stack([self._pretrained_vector(word) for word in words]), device)
        return torch.cat([self.learned(to_device(ids, device)), spelling.tanh(), pretrained], dim=1)

    def _scaled_vector(self, word: str) -> np.ndarray:
        """The vector's entries have a mean square of 1/4, whichever method made it."""
        vectors = self.source.vectors
        if not vectors:
            return np.zeros(0, np.float32)
        vector = self._look_up(vectors, word)
        scaled = vector * len(vector) ** 0.5 / 2 / max(1e-12, np.linalg.norm(vector))
        return scaled.astype(np.float32)

    def _look_up(self, vectors: WordVectors, word: str) -> np.ndarray:
        """Returns zeros for a word that has no vector."""
        width = vectors.vectors.shape[1]
        spellings = word, self._orthography.lowercase(word)
        listed = next((spelling for spelling in spellings if spelling in vectors), None)
        if self._is_random:  # the control tells the same words apart, and knows nothing of them
            if listed:
                seed = xxhash.xxh3_64_intdigest(vectors[listed].tobytes())
                return np.random.default_rng(seed).normal(size=width)
        elif listed or (word and vectors.subwords):
            with suppress(TextmillError):
                return vectors[listed or word]
        return np.zeros(width)

    @torch.no_grad()
    def _lm_states(self, network: BiLm | RecurrentLm, texts: Sequence[BackboneInput]) -> Tensor:
        start_id = self.source.tokenizer.start
        layout = Layout.of([[start_id, *text.ids.tolist(), network.end] for text in texts])
        directions = [network.read(layout)]
        if isinstance(network, BiLm):  # it resets its state after padding, as it does between texts
            directions.append(network.read_backward(layout.ids, np.where(layout.real, 0, -1)))
        row_starts = np.arange(len(texts))[:, None] * layout.ids.shape[1]
        positions = row_starts + 1 + pad_rows([text.first_tokens for text in texts])
        states = gather_rows(torch.cat(directions, dim=2).flatten(0, 1), positions)
        return F.layer_norm(states, states.shape[2:]) / 2


def _byte_ids(words: list[str]) -> np.ndarray:
    """Returns [word, MAX_WORD_BYTES], with 0 for padding."""
    half = MAX_WORD_BYTES // 2
    ids = np.zeros((len(words), MAX_WORD_BYTES), np.int64)
    for row, word in zip(ids, words, strict=True):
        data = word.encode()
        kept = data[:half] + data[half:][-half:]
        row[: len(kept)] = [byte + 1 for byte in kept]
    return ids
