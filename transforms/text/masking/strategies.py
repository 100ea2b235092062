"""The table of ways to hide text. Each picks tokens, and says what stands in their place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow.tables import Edit
from ....schemas.config.tokens import Masks
from ..kernels.arrays import Ragged
from ..kernels.random import uniforms
from ..tokenizers.tokenizer import SENTINELS, TextTokenizer
from . import span_sampling
from .edits import Runs, corrupt, mask_all, one_each
from .lexicon import NO_NGRAM, segment
from .mention_offsets import Placed
from .passages import FRAME_TOKENS, Passages

PROBE_RATE = 0.15


class Text(NamedTuple):
    """Some examples, with a seed for each, and what is known of their corpus."""

    passages: Passages
    seeds: np.ndarray
    tokens: TextTokenizer
    frequencies: np.ndarray
    lexicon: Ragged | None = None
    mentions: Placed | None = None
    others: "Text | None" = None  # examples whose mentions may stand in for these

    @property
    def most_spans(self) -> int:
        """One sentinel may be needed to close the last."""
        return min(len(self.tokens.sentinels), SENTINELS) - 1


def room_for_swaps(how: Masks) -> int:
    """The tokens by which other names may lengthen an example."""
    return how.length // 8


def text_length(how: Masks) -> int:
    """The most tokens of text that an example's `length` has room for."""
    if how.hide != "sentinels":
        spare = {"swaps": room_for_swaps(how), "mention": 2}.get(how.hide, 0)
        return how.length - spare - (1 if how.decodes else FRAME_TOKENS + (how.layout == "pairs"))

    def input_length(tokens: int) -> int:
        hidden, spans = span_sampling.corruption_counts(
            tokens, how.mask_rate, how.mean_span, SENTINELS - 1
        )
        return tokens - hidden + spans + 1

    tokens = how.length - 1
    while input_length(tokens + 1) <= how.length:
        tokens += 1
    return tokens


def corrupt_picked(text: Text, how: Masks, picked: np.ndarray) -> pa.Array:
    """SpanBERT draws random tokens by frequency, and BERT evenly."""
    runs = Runs.of(picked, text.passages.segment_starts if how.merge else picked)
    frequencies = text.frequencies if how.merge else (~text.tokens.special).astype(np.int64)
    return corrupt(text.passages.tokens, runs, text.tokens.id("mask"), frequencies, text.seeds)


def _spans(text: Text, how: Masks) -> pa.Array:
    return corrupt_picked(
        text, how, span_sampling.pick_spans(text.passages, how.mask_rate, how, text.seeds)
    )


def _words_or_tokens(text: Text, how: Masks) -> pa.Array:
    lengths, _, word_starts, _ = text.passages
    every = np.ones_like(word_starts)
    groups = word_starts if how.hide == "words" else every
    return corrupt_picked(
        text, how, span_sampling.pick_groups(groups, every, lengths, how.mask_rate, text.seeds)
    )


def _ngrams(text: Text, how: Masks) -> pa.Array:
    """The pieces of a word outside the n-grams are units of their own, but are picked together."""
    assert text.lexicon is not None
    passages, mask = text.passages, text.tokens.id("mask")
    units = segment(passages, text.lexicon)
    groups = units.starts & passages.word_starts
    picked = span_sampling.pick_groups(
        groups, units.starts, passages.lengths, how.mask_rate, text.seeds
    )
    runs = Runs.of(picked, units.starts)
    if not how.merge:
        return mask_all(runs, mask)
    ids = units.ngrams[runs.row, runs.start].astype(np.int64)
    kinds = np.where(uniforms(text.seeds, runs.row) < how.sampled, Edit.SAMPLE, Edit.MASK)
    return runs.edits(kinds, one_each(np.full(len(ids), mask)), pa.array(ids, mask=ids == NO_NGRAM))


def put_sentinels(text: Text, picked: np.ndarray, most: int | None = None) -> pa.Array:
    begun = np.cumsum(picked & np.diff(picked, axis=1, prepend=False), axis=1)
    runs = Runs.of(picked & (begun <= (most or text.most_spans)), text.passages.segment_starts)
    ids = np.array(text.tokens.sentinels)[begun[runs.row, runs.start] - 1]
    return runs.edits(Edit.SENTINEL, one_each(ids))


def _sentinels(text: Text, how: Masks) -> pa.Array:
    counts = how.mask_rate, how.mean_span, text.most_spans
    return put_sentinels(text, span_sampling.pick_runs(text.passages, *counts, text.seeds))


def _suffix(text: Text, _: Masks) -> pa.Array:
    lengths, tokens, _starts, segment_starts = text.passages
    cuts = 1 + (uniforms(text.seeds, np.arange(len(lengths))) * (lengths - 1)).astype(np.int64)
    places = np.arange(tokens.shape[1])
    runs = Runs.of((cuts[:, None] <= places) & (places < lengths[:, None]), segment_starts)
    return runs.edits(Edit.SUFFIX, Ragged(np.zeros(len(runs.row) + 1, np.int64), np.zeros(0)))


def _nothing(text: Text, _: Masks) -> pa.Array:
    none = np.zeros_like(text.passages.word_starts)
    return mask_all(Runs.of(none, none), 0)


def probe(text: Text, how: Masks) -> pa.Array:
    """Single whole words, the same under every method that fills in blanks."""
    if how.hide in ("suffix", "nothing"):
        return MASKING_STRATEGIES[how.hide](text, how)
    picked = span_sampling.pick_lone_words(
        text.passages, text.tokens.wordlike, PROBE_RATE, text.seeds
    )
    if how.decodes:  # a new decoder knows no more sentinels than its examples have
        counts = text_length(how), how.mask_rate, how.mean_span, text.most_spans
        return put_sentinels(text, picked, span_sampling.corruption_counts(*counts)[1])
    return mask_all(Runs.of(picked, text.passages.segment_starts), text.tokens.id("mask"))


MASKING_STRATEGIES: dict[str, Callable[[Text, Masks], pa.Array]] = {
    "spans": _spans,
    "words": _words_or_tokens,
    "tokens": _words_or_tokens,
    "ngrams": _ngrams,
    "sentinels": _sentinels,
    "suffix": _suffix,
    "nothing": _nothing,
}
