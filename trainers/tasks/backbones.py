"""What a task is built on: a transformer, or words with whatever is known of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...transforms.text.labelled.words import Span
from ...transforms.text.tokenizers.tokenizer import TextTokenizer
from ..hub.checkpoint import PretrainedCheckpoint
from ..neural.batches import Mentions
from ..neural.devices import send
from ..vectors.formats.import_export import open_file
from ..vectors.model import WordVectors
from .files import BASE, VECTORS_FILE, own_files


@dataclass
class BackboneSource:
    """The files of a model that a task starts from. With none, it starts from nothing."""

    files: Mapping[str, Path]
    name: str

    @cached_property
    def about(self) -> dict[str, Any]:
        file = self.files.get(BASE) or self.files.get("model.json")
        about = read_json(file) if file else {}
        if about.get("method") in ("ngram", "transe", "blink", "kglm"):
            raise TextmillError(
                f"{self.name} is a {about['method']} model, which no task can start from. Choose "
                "word vectors, an encoder or a neural language model."
            )
        return about

    @cached_property
    def checkpoint(self) -> PretrainedCheckpoint | None:
        is_network = self.about is not None and "config.json" in self.files
        return PretrainedCheckpoint.read(own_files(self.files), self.name) if is_network else None

    @property
    def start(self) -> PretrainedCheckpoint:
        assert self.checkpoint
        return self.checkpoint

    @cached_property
    def tokens(self) -> TextTokenizer:
        tokens, shape = TextTokenizer.open(self.files), self.start.model_config
        return tokens.predicting() if shape.causal else tokens.suited(shape.decoder_layers > 0)

    @cached_property
    def vectors(self) -> WordVectors | None:
        if VECTORS_FILE in self.files:
            return open_file(self.files[VECTORS_FILE])
        return WordVectors.of(self.files, self.about) if "vectors.txt" in self.files else None

    @property
    def kind(self) -> str:
        if not self.checkpoint:
            return "vectors" if self.vectors else "nothing"
        return "recurrent" if self.checkpoint.model_config.cell else "transformer"


class Passage(NamedTuple):
    """A text as a base reads it."""

    ids: np.ndarray  # of its tokens
    spans: np.ndarray  # [token, 2], in characters
    firsts: np.ndarray  # each word's first token
    words: list[str]
    mentions: Mentions | None = None  # their slots count the tokens


def passages_of(
    tokens: TextTokenizer, texts: Sequence[str], words: Sequence[Sequence[Span]] | None
) -> list[Passage]:
    (offsets, ids), spans = tokens.encode(texts)
    found = []
    for number, text in enumerate(texts):
        own, places = slice(*offsets[number : number + 2]), words[number] if words else []
        if own.start == own.stop:  # there must be something to read
            passage = (
                np.array([max(tokens.id("unk"), tokens.id("sep"))]),
                np.zeros((1, 2), np.int64),
            )
        else:
            passage = ids[own].astype(np.int64), spans[own]
        firsts = np.searchsorted(passage[1][:, 1], [start for start, _ in places], "right")
        spelled = [text[start:end] for start, end in places]
        found.append(Passage(*passage, firsts.clip(max=len(passage[0]) - 1), spelled))
    return found


class Backbone(nn.Module):
    """Called with passages, it gives their words' states, as [row, word, width]."""

    width: int

    def read(
        self, texts: Sequence[str], words: Sequence[Sequence[Span]] | None = None
    ) -> list[Passage]:
        raise NotImplementedError


def padded(rows: Sequence[Any], filler: int = 0) -> np.ndarray:
    grid = np.full((len(rows), max([1, *map(len, rows)])), filler)
    for line, row in zip(grid, rows, strict=True):
        line[: len(row)] = row
    return grid


def real_of(rows: Sequence[Any], device: torch.device) -> Tensor:
    """[row, slot]: what is no padding."""
    lengths = np.array([*map(len, rows)])
    return send(np.arange(lengths.max(initial=1)) < lengths[:, None], device)


def pick(states: Tensor, places: np.ndarray) -> Tensor:
    """Rows of a matrix, in the shape of the places. Its gradient is the same in every run."""
    rows = states.index_select(0, send(places.ravel(), states.device))
    return rows.view(*places.shape, states.shape[1])
