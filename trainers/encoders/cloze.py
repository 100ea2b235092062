"""An encoder's loss on words that are taken out of passages."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

ROWS_AT_ONCE = 32


class Cloze(NamedTuple):
    pieces: list[str]  # the text around the words
    words: list[str]  # each with any space before it


class ClozeLoss(NamedTuple):
    nats: float  # summed over the words' tokens
    uniform_nats: float  # the same, had every token been as likely
    unknown: int  # of those tokens


@torch.no_grad()
def cloze_loss(self: Any, passages: Sequence[Cloze]) -> ClozeLoss:
    """All words of a passage are masked at once."""
    texts = self._read([passage.pieces for passage in passages])
    answers = [[*map(self._tokens.ids, passage.words)] for passage in passages]
    nats = 0.0
    for at in range(0, len(texts), ROWS_AT_ONCE):
        rows = slice(at, at + ROWS_AT_ONCE)
        nats += (_written if self._tokens.decodes else _masked)(self, texts[rows], answers[rows])
    ids = [id for words in answers for word in words for id in word]
    uniform = len(ids) * math.log(len(self._tokens))
    return ClozeLoss(nats, uniform, ids.count(self._tokens.id("unk")))


def _masked(self: Any, texts: list[list[list[int]]], answers: list[list[list[int]]]) -> float:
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


def _written(self: Any, texts: list[list[list[int]]], answers: list[list[list[int]]]) -> float:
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
    return F.cross_entropy(logits, torch.from_numpy(following[is_scored]), reduction="sum").item()
