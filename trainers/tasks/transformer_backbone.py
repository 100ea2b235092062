"""A transformer under a task's head: an encoder, with its linker if it has one, T5's, or GPT."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.labelled.words import Span
from ..encoders.masked_lm import MaskedLM
from ..encoders.t5 import T5
from ..hub.checkpoint import PretrainedCheckpoint
from ..language.networks.gpt import Gpt
from ..neural import noise
from ..neural.batches import Layout, Mentions
from ..neural.transformer.initialisation import initialise, initialise_plainly
from .backbones import Backbone, BackboneSource, Passage, padded, passages_of, pick

READERS = ("ernie-thu", "knowbert")
_TUNED = ("encoder.", "decoder.", "output.", "knowledge.")


class Piece(NamedTuple):
    """A run of a passage's tokens. A row has one or two."""

    passage: Passage
    start: int
    stop: int


class TransformerBase(Backbone):
    def __init__(self, source: BackboneSource, how: Any, loads: bool):
        super().__init__()
        self.source, self.tokens, start = source, source.tokens, source.start
        self.model_config = shape = replace(
            start.model_config, dropout=0.1 if how.dropout is None else how.dropout
        )
        self.family, self.width = start.config["model_type"], shape.width
        self.length = min(how.length, shape.longest or how.length)
        self.reads_entities = source.about.get("method") in READERS
        self.network = self._network()
        if loads:
            start.load_into(self.network)
        else:
            (initialise_plainly if shape.causal else initialise)(self.network)
            self.network.initialise()
        for name, weight in self.network.named_parameters():
            weight.requires_grad_(self._is_tuned(name))

        _, sep, pad = self.tokens.frame
        self.pad = sep if pad < 0 else pad
        self._first, self._middle, self._last = self.tokens.template(shape.causal)

    def read(
        self, texts: Sequence[str], words: Sequence[Sequence[Span]] | None = None
    ) -> list[Passage]:
        passages = passages_of(self.tokens, texts, words)
        return [*self._linked(passages, texts)] if self.reads_entities else passages

    def room(self, pieces: int) -> int:
        """For the tokens of a row's text."""
        return self.length - len(self._first + self._middle * (pieces - 1) + self._last)

    def lay_out(self, rows: Sequence[Sequence[Piece]]) -> tuple[Layout, np.ndarray]:
        """Also the slot at which each row's last piece starts."""
        ids, starts, mentions = [], [], []
        for number, pieces in enumerate(rows):
            row, slot = [*self._first], 0
            for place, (passage, start, stop) in enumerate(pieces):
                slot = len(row := row + self._middle * place)
                row += passage.ids[start:stop].tolist()
                if (own := passage.mentions) is not None:
                    own, shift = own.where((own.start >= start) & (own.end <= stop)), slot - start
                    moved = {"start": own.start + shift, "end": own.end + shift}
                    mentions.append(own._replace(row=own.row + number, **moved))
            ids.append(row + self._last)
            starts.append(slot)
        layout, starts = Layout.of(ids, self.pad), np.array(starts)
        if len(rows[0]) > 1:
            is_second = np.arange(layout.ids.shape[1]) >= starts[:, None]
            layout = layout._replace(segments=is_second.astype(np.int64))
        return layout._replace(mentions=Mentions.joined(mentions) if mentions else None), starts

    def states(self, layout: Layout, wanted: np.ndarray | None = None) -> Tensor:
        read = self.network.read if self.reads_entities else self.network.encoder
        states = read(layout, wanted)
        return self.network.head.transform(states) if self.family == "modernbert" else states

    def bare_states(self, layout: Layout) -> Tensor:
        """Without the layer that ModernBERT's heads share."""
        return self.network.encoder(layout)

    def forward(self, passages: Sequence[Passage]) -> Tensor:
        """A word has its first token's state. A long text is read in windows that overlap."""
        rows, owners, slots, places, count = [], [], [], [], 0
        for number, passage in enumerate(passages):
            firsts, own = np.unique(passage.firsts, return_inverse=True)
            places.append(count + own)
            count += len(firsts)
            for start, first, end, stop in _windows(len(passage.ids), self.room(1)):
                rows.append([Piece(passage, start, stop)])
                owners.append(number)
                slots.append(firsts[(firsts >= first) & (firsts < end)] - start)
        layout, starts = self.lay_out(rows)
        wanted = np.zeros(layout.ids.shape, np.bool_)
        for row, start, own in zip(wanted, starts, slots, strict=True):
            row[start + own] = True
        wanted[-1, -1] |= not count
        with noise.parts_of(np.array(owners)):
            return pick(self.states(layout, wanted), padded(places))

    def checkpoint(self) -> PretrainedCheckpoint:
        tuned = {
            name: w.cpu() for name, w in self.network.state_dict().items() if self._is_tuned(name)
        }
        return replace(self.source.start, weights=tuned)

    def _is_tuned(self, name: str) -> bool:
        has_head = self.family == "modernbert" and name.startswith(("head.dense", "head.norm"))
        return name.startswith(_TUNED) or has_head

    def _network(self) -> Any:
        if self.reads_entities:
            from ..knowledge.model import reader_of

            return reader_of(self.model_config, self.tokens, self.source.files, self.source.about)
        if self.model_config.causal:
            return Gpt(self.model_config, self.tokens.id("sep"))
        return (
            T5(self.model_config, self.tokens)
            if self.model_config.decoder_layers
            else MaskedLM(self.model_config)
        )

    @cached_property
    def _linker(self) -> Any:
        from ...transforms.text.linking.linker import Linker
        from ..knowledge.bundling import carried_part

        return Linker(carried_part(self.source.files))

    def _linked(self, passages: list[Passage], texts: Sequence[str]) -> Iterator[Passage]:
        table = self._linker.read(texts)
        owners, starts, ends = (
            numbers(table, name).astype(np.int64) for name in ("document", "char_start", "char_end")
        )
        found = Mentions.listed(table, 0 * owners, starts, ends)
        edges = np.searchsorted(owners, np.arange(len(passages) + 1))
        for number, passage in enumerate(passages):
            own = found.where(np.arange(*edges[number : number + 2]))
            first = np.searchsorted(passage.spans[:, 1], own.start, "right")
            own = own._replace(start=first, end=np.searchsorted(passage.spans[:, 0], own.end))
            is_apart = own.start >= np.append(0, own.end[:-1])
            is_whole = (own.start < own.end) & is_apart & (own.candidates[:, 0] >= 0)
            yield passage._replace(mentions=own.where(is_whole))


def _windows(size: int, room: int) -> Iterator[tuple[int, int, int, int]]:
    """Each one's start, the start and the end of the tokens that it answers for, and its stop."""
    first, margin = 0, room // 8
    while first < size:
        start = max(0, min(first - margin, size - room))
        stop = min(size, start + room)
        yield start, first, (first := size if stop == size else stop - margin), stop
