"""A published encoder, or encoder and decoder, which takes raw text."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...schemas.errors import TextmillError
from ...schemas.methods.language import DecodingSettings
from ...transforms.text.tokenizers.tokenizer import SENTINELS, TextTokenizer
from ..hub.checkpoint import PretrainedCheckpoint
from ..language.decoding import spelled, write
from ..language.model import TextGenerator
from ..neural.batches import Layout
from ..neural.objective import Objective
from ..neural.transformer.blocks import LayerCache, Memory
from .fill_mask import Cloze, ClozeLoss, Filling, find_blanks, search
from .masked_lm import MaskedLM
from .t5 import T5

BATCH_TOKENS = 4096
CLOZE_ROWS = 32
RANKED_TOKENS = 128  # blanks at once, since each gets a logit for every token


def read_network(
    files: Mapping[str, Path], name: str
) -> tuple[PretrainedCheckpoint, Objective, TextTokenizer]:
    """With the plainest network that fits the checkpoint, which is checked but not yet loaded."""
    checkpoint = PretrainedCheckpoint.read(files, name)
    tokens = TextTokenizer.open(files).suited(checkpoint.model_config.decoder_layers > 0)
    network = (
        T5(checkpoint.model_config, tokens) if tokens.decodes else MaskedLM(checkpoint.model_config)
    )
    checkpoint.check(network)
    return checkpoint, network, tokens


class Encoder:
    def __init__(self, network: Any, tokens: TextTokenizer):
        self.network, self.tokenizer, self._tokens = network, tokens.tokenizer, tokens
        self.tokenizer.encode_special_tokens = True
        self._shape = network.encoder.model_config
        spare = self._shape.vocabulary - len(tokens)
        self._no_text = torch.from_numpy(np.pad(tokens.special, (0, spare), constant_values=True))

    @staticmethod
    def open(folder: Path, about: dict[str, Any]) -> "Encoder":
        files = {path.name: path for path in folder.iterdir()}
        checkpoint, network, tokens = read_network(files, str(folder))
        checkpoint.load_into(network)
        return (EncoderDecoderModel if tokens.decodes else Encoder)(network.eval(), tokens)

    @torch.no_grad()
    def logits(self, ids: list[int]) -> Tensor:
        """[position, vocabulary], for ids that include [CLS] and [SEP]."""
        return self.network.logits(self.network.read(self._layout([ids]))[0])

    @torch.no_grad()
    def fill(self, text: str, count: int = 5) -> list[list[tuple[str, float]]]:
        """For each [MASK] in the text, or [MASK*3] for three tokens, the likeliest fillings."""
        pieces, sizes = find_blanks(text)
        fillings = self._fill(self._read([pieces])[0], sizes, count)
        return [[(self._tokens.spell(ids), chance) for ids, chance in best] for best in fillings]

    @torch.no_grad()
    def embed(self, texts: str | Sequence[str]) -> np.ndarray:
        """The mean of a text's last states, at length 1. A long text is read in several windows."""
        if isinstance(texts, str):
            return self.embed([texts])[0]
        size, windows = self._shape.length - len(self._framed([])), []
        for number, [ids] in enumerate(self._read([[text] for text in texts])):
            starts = range(0, len(ids) or 1, size)
            windows += [(number, self._framed(ids[at : at + size])) for at in starts]
        windows.sort(key=lambda window: len(window[1]))
        sums = torch.zeros(len(texts), self._shape.width)
        while windows:
            rows = max(1, BATCH_TOKENS // len(windows[-1][1]))
            numbers, ids = zip(*windows[-rows:], strict=True)
            del windows[-rows:]
            layout = self._layout(list(ids))
            states = self.network.read(layout) * torch.from_numpy(layout.real)[..., None]
            sums.index_add_(0, torch.tensor(numbers), states.sum(dim=1))
        return torch.nn.functional.normalize(sums).numpy()

    @torch.no_grad()
    def token_states(self, text: str) -> tuple[Tensor, Tensor]:
        """The last states of as much as it can read, and which of them are the text's own."""
        ids = self._framed(self._read([[text]])[0][0][: self._shape.length - 2])
        is_own = torch.ones(len(ids), dtype=torch.bool)
        is_own[0], is_own[-1] = self._tokens.frame.cls < 0, False
        return self.network.read(self._layout([ids]))[0], is_own

    @torch.no_grad()
    def rank(self, texts: Sequence[Sequence[str]], options: Sequence[Sequence[int]]) -> np.ndarray:
        """[text, option]: the mean log probability of an option's tokens between two pieces."""
        read = self._read([[before.rstrip(), after] for before, after in texts])
        sizes = np.array([len(option) for option in options])
        scores = np.empty((len(texts), len(options)), np.float32)
        for size in np.unique(sizes).tolist():
            own = np.flatnonzero(sizes == size)
            ids = torch.tensor([options[number] for number in own.tolist()])
            for at in range(0, len(read), rows := max(1, RANKED_TOKENS // size)):
                found = self._chances(read[at : at + rows], ids)
                scores[at : at + rows, own] = found.mean(dim=-1).numpy()
        return scores

    @torch.no_grad()
    def cloze_loss(self, passages: Sequence[Cloze]) -> ClozeLoss:
        """All words of a passage are masked at once."""
        texts = self._read([passage.pieces for passage in passages])
        answers = [[*map(self._tokens.ids, passage.words)] for passage in passages]
        batches = (slice(at, at + CLOZE_ROWS) for at in range(0, len(texts), CLOZE_ROWS))
        nats = sum(self._cloze_nats(texts[rows], answers[rows]) for rows in batches)
        ids = [id for words in answers for word in words for id in word]
        uniform = len(ids) * math.log(len(self._tokens))
        return ClozeLoss(nats, uniform, ids.count(self._tokens.id("unk")))

    def ids_amid(self, text: str, is_spaced: bool = True) -> list[int]:
        """Its tokens where a space comes before it."""
        return self._tokens.ids_amid(text) if is_spaced else self._tokens.ids(text)

    def single_tokens(self) -> list[tuple[int]]:
        return [(id,) for id in np.flatnonzero(~self._no_text.numpy()).tolist()]

    def _chances(self, texts: list[list[list[int]]], options: Tensor) -> Tensor:
        """[text, option, token], each with all of the option masked."""
        size, masks = options.shape[1], [self._tokens.id("mask")] * options.shape[1]
        layout = self._layout([self._framed(before + masks + after) for before, after in texts])
        places = np.arange(layout.ids.shape[1]) - np.c_[[1 + len(before) for before, _ in texts]]
        states = self.network.read(layout, (places >= 0) & (places < size))
        chances = self.network.logits(states).log_softmax(dim=-1).unflatten(0, (-1, size))
        return chances[:, torch.arange(size), options]

    def _cloze_nats(self, texts: list[list[list[int]]], answers: list[list[list[int]]]) -> float:
        """A passage is cut to the length that the network was trained at."""
        mask, size = self._tokens.id("mask"), self._shape.length - len(self._framed([]))
        rows = []
        for pieces, words in zip(texts, answers, strict=True):
            ids = list(pieces[0])
            for word, piece in zip(words, pieces[1:], strict=True):
                ids += [mask] * len(word) + piece
            rows += [self._framed(ids[at : at + size]) for at in range(0, len(ids), size)]
        if not (targets := [id for words in answers for word in words for id in word]):
            return 0.0
        layout = self._layout(rows)
        logits = self.network.logits(self.network.read(layout, layout.real & (layout.ids == mask)))
        return F.cross_entropy(logits, torch.tensor(targets), reduction="sum").item()

    def _read(self, texts: Sequence[Sequence[str]]) -> list[list[list[int]]]:
        """The ids of each text's pieces, between which it has blanks."""
        return [[*map(self._tokens.ids, pieces)] for pieces in texts]

    def _fill(
        self, pieces: list[list[int]], sizes: list[int | None], count: int
    ) -> Iterator[list[Filling]]:
        """Each blank with the others masked."""
        ids, starts = self._framed([])[:1], []
        for piece, size in zip(pieces, sizes, strict=False):
            starts.append(len(ids) + len(piece))
            ids += piece + [self._tokens.id("mask")] * (size or 1)
        ids += [*pieces[-1], self._tokens.frame.sep]

        def next_chances(start: int, begun: list[list[int]]) -> Tensor:
            layout = self._layout([ids[:start] + own + ids[start + len(own) :] for own in begun])
            wanted = layout.real & (np.arange(len(ids)) == start + len(begun[0]))
            return self.network.logits(self.network.read(layout, wanted)).softmax(dim=-1)

        for start, size in zip(starts, sizes, strict=True):
            yield search(partial(next_chances, start), size or 1, count, self._no_text)

    def _framed(self, ids: list[int]) -> list[int]:
        cls, sep, _ = self._tokens.frame
        return [cls] * (cls >= 0) + ids + [sep]

    def _layout(self, rows: list[list[int]]) -> Layout:
        if (most := self._shape.longest) and (length := max(map(len, rows))) > most:
            raise TextmillError(f"The text has {length} tokens, and this model reads {most}.")
        return Layout.of(rows, self._tokens.frame.pad)


class EncoderDecoderModel(Encoder, TextGenerator):
    """Its [MASK] is a blank of any length."""

    @torch.no_grad()
    def logits(self, ids: list[int], written: list[int] | None = None) -> Tensor:
        """[position, vocabulary] of the decoder. What it has `written` starts with padding."""
        memory = self.network.encode(self._layout([ids]))
        layout = self._layout([written or [self.network.start]])
        return self.network.logits(self.network.decode(memory, layout)[0])

    @torch.no_grad()
    def _write(self, prompt: str, how: DecodingSettings) -> Iterator[str]:
        network, past = self.network, LayerCache()
        memory = network.encode(self._layout([self._framed(self._tokens.ids(prompt))]))

        @torch.no_grad()
        def read(rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
            past.update({name: value[rows] for name, value in past.items()})
            states = network.decode(memory, Layout.full(ids), past)[:, -1]
            return network.logits(states).log_softmax(dim=-1).numpy()

        return spelled(self._tokens, write(read, [network.start], how, network.end), opens=True)

    def _cloze_nats(self, texts: list[list[list[int]]], answers: list[list[list[int]]]) -> float:
        """Each word is written after its sentinel, and the sentinels are not scored."""
        network, sentinels = self.network, self._tokens.sentinels
        rows, written = [], []
        for pieces, words in zip(texts, answers, strict=True):
            ids, answer = list(pieces[0]), [network.start]
            for sentinel, word, piece in zip(sentinels, words, pieces[1:], strict=False):
                ids += [sentinel, *piece]
                answer += [sentinel, *word]
            rows.append(self._framed(ids))
            written.append(answer)
        layout = self._layout(written)
        states = network.decode(network.encode(self._layout(rows)), layout)[:, :-1]
        following = layout.ids[:, 1:]
        is_scored = layout.real[:, 1:] & ~np.isin(following, sentinels)
        logits = network.logits(states[torch.from_numpy(is_scored)])
        return F.cross_entropy(
            logits, torch.from_numpy(following[is_scored]), reduction="sum"
        ).item()

    def _chances(self, texts: list[list[list[int]]], options: Tensor) -> Tensor:
        """Each token after those before it. Options that start alike are decoded once."""
        network, sentinel, found = self.network, self._tokens.sentinels[0], []
        rows = [[network.start, sentinel, *option[:-1]] for option in options.tolist()]
        begun, places = np.unique(rows, axis=0, return_inverse=True)
        written, steps = self._layout(begun.tolist()), torch.arange(options.shape[1])
        for before, after in texts:
            states = network.read(self._layout([self._framed([*before, sentinel, *after])]))
            last = network.decode(Memory(states.expand(len(begun), -1, -1), None), written)[:, 1:]
            chances = network.logits(last).log_softmax(dim=-1)
            found.append(chances[torch.from_numpy(places).view(-1, 1), steps, options])
        return torch.stack(found)

    def _fill(
        self, pieces: list[list[int]], sizes: list[int | None], count: int
    ) -> Iterator[list[Filling]]:
        """Each blank after the best fillings of those before it."""
        network, sentinels = self.network, self._tokens.sentinels
        if len(sizes) >= (most := min(len(sentinels), SENTINELS)):
            raise TextmillError(f"This model fills at most {most - 1} blanks at once.")
        ids = [id for piece, mark in zip(pieces, sentinels, strict=False) for id in (*piece, mark)]
        states, written = network.encode(self._layout([self._framed(ids[:-1])]))[0], [network.start]

        def next_chances(begun: list[list[int]]) -> Tensor:
            memory = Memory(states.expand(len(begun), -1, -1), None)
            last = network.decode(memory, self._layout([written + own for own in begun]))[:, -1]
            return network.logits(last).softmax(dim=-1)

        for sentinel, size in zip(sentinels, sizes, strict=False):
            written.append(sentinel)
            yield (
                best := search(next_chances, size, count, self._no_text, [*sentinels, network.end])
            )
            written += best[0][0]
