"""A transformer under a task's head: an encoder, with its linker if it has one, T5, or GPT."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from ...schemas.config.tasks import TaskSettings
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.labelled.words import Span
from ..encoders.masked_lm import MaskedLM
from ..encoders.t5 import T5
from ..hub.checkpoint import PretrainedCheckpoint
from ..language.networks.gpt import Gpt
from ..neural import noise
from ..neural.batches import Layout, Mentions
from ..neural.transformer.initialisation import initialise, initialise_plainly
from .backbones import (
    Backbone,
    BackboneInput,
    BackboneSource,
    gather_rows,
    pad_rows,
    tokenize_texts,
)

if TYPE_CHECKING:
    from ...transforms.text.linking.linker import Linker

ENTITY_ENCODER_METHODS = ("ernie-thu", "knowbert")
_TUNED_PREFIXES = ("encoder.", "decoder.", "output.", "knowledge.")


class TextSlice(NamedTuple):
    """A range of a text's tokens. An input row has one, or two for a pair of texts."""

    text: BackboneInput
    start: int
    stop: int


class _SlidingWindow(NamedTuple):
    """It reads the tokens from `start` to `stop`, and keeps the states of an inner range."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int


class TransformerBackbone(Backbone):
    def __init__(self, source: BackboneSource, settings: TaskSettings, loads_weights: bool):
        super().__init__()
        self.source = source
        self.tokenizer = source.tokenizer
        checkpoint = source.required_checkpoint
        dropout = 0.1 if settings.dropout is None else settings.dropout
        config = replace(checkpoint.model_config, dropout=dropout)
        self.model_config = config
        self.family = checkpoint.config["model_type"]
        self.width = config.width
        self.max_length = min(settings.length, config.longest or settings.length)
        self.reads_entities = source.description.get("method") in ENTITY_ENCODER_METHODS

        self.network = self._build_network()
        if loads_weights:
            checkpoint.load_into(self.network)
        else:
            initialise_weights = initialise_plainly if config.causal else initialise
            initialise_weights(self.network)
            self.network.initialise()
        for name, weight in self.network.named_parameters():
            weight.requires_grad_(self._is_tuned(name))

        _, sep_id, pad_id = self.tokenizer.frame
        self.pad_id = sep_id if pad_id < 0 else pad_id
        self._prefix, self._separator, self._suffix = self.tokenizer.template(config.causal)

    def tokenize(
        self, texts: Sequence[str], word_spans: Sequence[Sequence[Span]] | None = None
    ) -> list[BackboneInput]:
        tokenized = tokenize_texts(self.tokenizer, texts, word_spans)
        return list(self._with_mentions(tokenized, texts)) if self.reads_entities else tokenized

    def max_text_tokens(self, texts_per_row: int) -> int:
        """Returns the length of a row without its special tokens."""
        special = self._prefix + self._separator * (texts_per_row - 1) + self._suffix
        return self.max_length - len(special)

    def collate(self, rows: Sequence[Sequence[TextSlice]]) -> tuple[Layout, np.ndarray]:
        """Adds special tokens and padding. Also returns where each row's last text starts."""
        ids = []
        last_text_starts = []
        mentions = []
        for row, text_slices in enumerate(rows):
            row_ids = list(self._prefix)
            position = 0
            for index, (text, start, stop) in enumerate(text_slices):
                if index > 0:
                    row_ids += self._separator
                position = len(row_ids)
                row_ids += text.ids[start:stop].tolist()
                if text.mentions is not None:
                    mentions.append(_mentions_in_row(text.mentions, start, stop, row, position))
            ids.append(row_ids + self._suffix)
            last_text_starts.append(position)

        layout = Layout.of(ids, self.pad_id)
        starts = np.array(last_text_starts)
        if len(rows[0]) > 1:
            is_second_text = np.arange(layout.ids.shape[1]) >= starts[:, None]
            layout = layout._replace(segments=is_second_text.astype(np.int64))
        return layout._replace(mentions=Mentions.joined(mentions) if mentions else None), starts

    def states(self, layout: Layout, selected: np.ndarray | None = None) -> Tensor:
        """Returns [row, position, width], or [token, width] for a mask of `selected` tokens."""
        encode = self.network.read if self.reads_entities else self.network.encoder
        return self.shared_layer(encode(layout, selected))

    def shared_layer(self, states: Tensor) -> Tensor:
        """ModernBERT has one before each of its heads."""
        return self.network.head.transform(states) if self.family == "modernbert" else states

    def encoder_states(self, layout: Layout) -> Tensor:
        """Unlike `states`, it leaves out the `shared_layer`."""
        return self.network.encoder(layout)

    def forward(self, texts: Sequence[BackboneInput]) -> Tensor:
        """A word has its first token's state. A long text is read in windows that overlap."""
        rows = []
        text_of_row = []
        selected_by_row = []
        state_of_word = []  # for each text, indices into the selected states of the whole batch
        selected_count = 0
        for index, text in enumerate(texts):
            tokens, token_of_word = np.unique(text.first_tokens, return_inverse=True)
            state_of_word.append(selected_count + token_of_word)
            selected_count += len(tokens)
            for window in _sliding_windows(len(text.ids), self.max_text_tokens(1)):
                rows.append([TextSlice(text, window.start, window.stop)])
                text_of_row.append(index)
                is_kept = (tokens >= window.keep_start) & (tokens < window.keep_stop)
                selected_by_row.append(tokens[is_kept] - window.start)

        layout, starts = self.collate(rows)
        selected = np.zeros(layout.ids.shape, np.bool_)
        for row, positions in enumerate(selected_by_row):
            selected[row, starts[row] + positions] = True
        if not selected_count:  # padding needs a state to point at
            selected[0, 0] = True
        with noise.as_parts_of(np.array(text_of_row)):
            return gather_rows(self.states(layout, selected), pad_rows(state_of_word))

    def tuned_checkpoint(self) -> PretrainedCheckpoint:
        state = self.network.state_dict()
        weights = {name: weight.cpu() for name, weight in state.items() if self._is_tuned(name)}
        return replace(self.source.required_checkpoint, weights=weights)

    def _is_tuned(self, name: str) -> bool:
        if self.family == "modernbert" and name.startswith(("head.dense", "head.norm")):
            return True
        return name.startswith(_TUNED_PREFIXES)

    def _build_network(self) -> Any:
        config = self.model_config
        if self.reads_entities:
            from ..knowledge.model import build_entity_encoder

            return build_entity_encoder(
                config, self.tokenizer, self.source.files, self.source.description
            )
        if config.causal:
            return Gpt(config, self.tokenizer.id("sep"))
        if config.decoder_layers:
            return T5(config, self.tokenizer)
        return MaskedLM(config)

    @cached_property
    def _linker(self) -> "Linker":
        from ..knowledge.bundling import bundled_part
        from ..knowledge.linker.opening import open_linker

        return open_linker(bundled_part(self.source.files))

    def _with_mentions(
        self, tokenized: list[BackboneInput], texts: Sequence[str]
    ) -> Iterator[BackboneInput]:
        """Links the texts, and keeps the mentions that have candidates and share no token."""
        table = self._linker.read(texts)
        documents, char_starts, char_ends = (
            numbers(table, name).astype(np.int64) for name in ("document", "char_start", "char_end")
        )
        all_mentions = Mentions.listed(table, np.zeros_like(documents), char_starts, char_ends)
        offsets = np.searchsorted(documents, np.arange(len(tokenized) + 1))
        for index, text in enumerate(tokenized):
            mentions = all_mentions.where(np.arange(offsets[index], offsets[index + 1]))
            starts = np.searchsorted(text.char_spans[:, 1], mentions.start, "right")
            ends = np.searchsorted(text.char_spans[:, 0], mentions.end)
            mentions = mentions._replace(start=starts, end=ends)
            follows_previous = starts >= np.append(0, ends[:-1])
            is_usable = (starts < ends) & follows_previous & (mentions.candidates[:, 0] >= 0)
            yield text._replace(mentions=mentions.where(is_usable))


def _mentions_in_row(
    mentions: Mentions, start: int, stop: int, row: int, position: int
) -> Mentions:
    """Moves the mentions within a text's tokens `start:stop` to their `position` in a row."""
    inside = mentions.where((mentions.start >= start) & (mentions.end <= stop))
    shift = position - start
    return inside._replace(row=inside.row + row, start=inside.start + shift, end=inside.end + shift)


def _sliding_windows(length: int, window_length: int) -> Iterator[_SlidingWindow]:
    """Each token is kept from exactly one window, where it has a margin of context."""
    margin = window_length // 8
    keep_start = 0
    while keep_start < length:
        start = max(0, min(keep_start - margin, length - window_length))
        stop = min(length, start + window_length)
        keep_stop = length if stop == length else stop - margin
        yield _SlidingWindow(start, stop, keep_start, keep_stop)
        keep_start = keep_stop
