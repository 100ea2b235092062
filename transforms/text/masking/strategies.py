"""The table of masking strategies. Each picks tokens, and returns the edits that replace them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow.tables import EditKind
from ....schemas.config.tokens import Masks
from ..kernels.arrays import Ragged
from ..kernels.random import uniforms
from ..tokenizers.tokenizer import SENTINELS, TextTokenizer
from . import span_sampling
from .edits import MaskedRuns, corrupt, mask_all, one_token_each
from .lexicon import NO_NGRAM, segment
from .mention_offsets import ExampleMentions
from .passages import FRAME_TOKENS, Passages

PROBE_RATE = 0.15
MENTION_MARKERS = 2  # the masks on either side of a marked mention


class MaskingInput(NamedTuple):
    """A block of examples to mask, with a seed for each, and what is known of their corpus."""

    passages: Passages
    seeds: np.ndarray
    tokenizer: TextTokenizer
    frequencies: np.ndarray  # of each token in the training text
    lexicon: Ragged | None = None
    mentions: ExampleMentions | None = None
    others: "MaskingInput | None" = None  # examples whose mentions may be swapped into these

    @property
    def max_spans(self) -> int:
        """One sentinel is held back, since it may be needed to close the last span."""
        return min(len(self.tokenizer.sentinels), SENTINELS) - 1

    def draw_per_example(self) -> np.ndarray:
        """Each example's next uniform number in [0, 1)."""
        return uniforms(self.seeds, np.arange(len(self.seeds)))


def room_for_swaps(settings: Masks) -> int:
    """The number of tokens by which swapped names may lengthen an example."""
    return settings.length // 8


def text_length(settings: Masks) -> int:
    """The maximum number of text tokens that fit in an example of `settings.length`."""
    if settings.hide == "sentinels":
        return _length_before_corruption(settings)
    if settings.decodes:
        reserved = 1  # the end token
    elif settings.layout == "pairs":
        reserved = FRAME_TOKENS + 1
    else:
        reserved = FRAME_TOKENS
    if settings.hide == "swaps":
        reserved += room_for_swaps(settings)
    elif settings.hide == "mention":
        reserved += MENTION_MARKERS
    return settings.length - reserved


def _length_before_corruption(settings: Masks) -> int:
    """T5's input is shorter than its text, because each span becomes one sentinel."""

    def input_length(tokens: int) -> int:
        masked, spans = span_sampling.corruption_counts(
            tokens, settings.mask_rate, settings.mean_span, max_spans=SENTINELS - 1
        )
        return tokens - masked + spans + 1

    tokens = settings.length - 1
    while input_length(tokens + 1) <= settings.length:
        tokens += 1
    return tokens


def corrupt_picked(text: MaskingInput, settings: Masks, picked: np.ndarray) -> pa.Array:
    if settings.merge:
        # SpanBERT corrupts a span as a whole, and draws random tokens by frequency.
        runs = MaskedRuns.of(picked, breaks=text.passages.segment_starts)
        frequencies = text.frequencies
    else:
        # BERT corrupts each token separately, and draws random tokens uniformly.
        runs = MaskedRuns.of(picked, breaks=picked)
        frequencies = (~text.tokenizer.special).astype(np.int64)
    return corrupt(text.passages.tokens, runs, text.tokenizer.id("mask"), frequencies, text.seeds)


def put_sentinels(text: MaskingInput, picked: np.ndarray, max_spans: int | None = None) -> pa.Array:
    """Replaces an example's n-th span by the n-th sentinel. Spans past the limit stay as text."""
    starts_span = picked & np.diff(picked, axis=1, prepend=False)
    span_numbers = np.cumsum(starts_span, axis=1)  # [example, length], counted from 1
    within_limit = span_numbers <= (max_spans or text.max_spans)
    runs = MaskedRuns.of(picked & within_limit, breaks=text.passages.segment_starts)
    sentinels = np.array(text.tokenizer.sentinels)[span_numbers[runs.row, runs.start] - 1]
    return runs.edits(EditKind.SENTINEL, one_token_each(sentinels))


def _mask_spans(text: MaskingInput, settings: Masks) -> pa.Array:
    picked = span_sampling.pick_spans(text.passages, settings.mask_rate, settings, text.seeds)
    return corrupt_picked(text, settings, picked)


def _mask_words_or_tokens(text: MaskingInput, settings: Masks) -> pa.Array:
    passages = text.passages
    every_token = np.ones_like(passages.word_starts)
    group_starts = passages.word_starts if settings.hide == "words" else every_token
    picked = span_sampling.pick_groups(
        group_starts, every_token, passages.lengths, settings.mask_rate, text.seeds
    )
    return corrupt_picked(text, settings, picked)


def _mask_ngrams(text: MaskingInput, settings: Masks) -> pa.Array:
    """The pieces of a word outside the n-grams are units of their own, but are picked together."""
    assert text.lexicon is not None
    passages = text.passages
    mask_id = text.tokenizer.id("mask")
    units = segment(passages, text.lexicon)
    group_starts = units.starts & passages.word_starts
    picked = span_sampling.pick_groups(
        group_starts, units.starts, passages.lengths, settings.mask_rate, text.seeds
    )
    runs = MaskedRuns.of(picked, breaks=units.starts)
    if not settings.merge:
        return mask_all(runs, mask_id)

    ngram_ids = units.ngrams[runs.row, runs.start].astype(np.int64)
    is_sampled = uniforms(text.seeds, runs.row) < settings.sampled
    return runs.edits(
        kinds=np.where(is_sampled, EditKind.SAMPLE, EditKind.MASK),
        replacements=one_token_each(np.full(len(ngram_ids), mask_id)),
        targets=pa.array(ngram_ids, mask=ngram_ids == NO_NGRAM),
    )


def _mask_with_sentinels(text: MaskingInput, settings: Masks) -> pa.Array:
    picked = span_sampling.pick_runs(
        text.passages, settings.mask_rate, settings.mean_span, text.max_spans, text.seeds
    )
    return put_sentinels(text, picked)


def _mask_suffix(text: MaskingInput, _: Masks) -> pa.Array:
    lengths = text.passages.lengths
    prefix_lengths = 1 + (text.draw_per_example() * (lengths - 1)).astype(np.int64)
    positions = np.arange(text.passages.tokens.shape[1])
    in_suffix = (prefix_lengths[:, None] <= positions) & (positions < lengths[:, None])
    runs = MaskedRuns.of(in_suffix, breaks=text.passages.segment_starts)
    no_replacements = Ragged(np.zeros(len(runs.row) + 1, np.int64), np.zeros(0))
    return runs.edits(EditKind.SUFFIX, no_replacements)


def _mask_nothing(text: MaskingInput, _: Masks) -> pa.Array:
    no_tokens = np.zeros_like(text.passages.word_starts)
    return mask_all(MaskedRuns.of(no_tokens, breaks=no_tokens), mask_id=0)


def probe(text: MaskingInput, settings: Masks) -> pa.Array:
    """Masks single whole words, the same ones under every method that fills in blanks."""
    if settings.hide in ("suffix", "nothing"):
        return MASKING_STRATEGIES[settings.hide](text, settings)
    picked = span_sampling.pick_lone_words(
        text.passages, text.tokenizer.wordlike, PROBE_RATE, text.seeds
    )
    if settings.decodes:
        # A new decoder has learned no more sentinels than its training examples have.
        _, spans = span_sampling.corruption_counts(
            text_length(settings), settings.mask_rate, settings.mean_span, text.max_spans
        )
        return put_sentinels(text, picked, max_spans=spans)
    runs = MaskedRuns.of(picked, breaks=text.passages.segment_starts)
    return mask_all(runs, text.tokenizer.id("mask"))


MASKING_STRATEGIES: dict[str, Callable[[MaskingInput, Masks], pa.Array]] = {
    "spans": _mask_spans,
    "words": _mask_words_or_tokens,
    "tokens": _mask_words_or_tokens,
    "ngrams": _mask_ngrams,
    "sentinels": _mask_with_sentinels,
    "suffix": _mask_suffix,
    "nothing": _mask_nothing,
}
