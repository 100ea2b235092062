"""Chooses the tokens to hide, and what stands in their place (SpanBERT, section 3.1)."""

import math

import numpy as np
import pyarrow as pa

from ...schemas import tables
from ...schemas.settings import Spans
from ...schemas.tables import Edit
from .arrays import Ragged
from .bpe import MASK
from .jit import inlined, kernel
from .passages import LONGEST_WORD, Passages
from .random import uniform

_MOST_MISSES = 32
_MASK, _RANDOM, _KEEP = int(Edit.MASK), int(Edit.RANDOM), int(Edit.KEEP)


def span_lengths(how: Spans) -> np.ndarray:
    """The chances of 1, 2, ... words: geometric, and renormalised rather than clamped."""
    chances = (1 - how.span_p) ** np.arange(how.max_span)
    return chances / chances.sum()


def pick_spans(passages: Passages, how: Spans, seeds: np.ndarray) -> np.ndarray:
    """[passage, length]: spans of whole words, up to the budget of tokens.

    The authors' code stops inside a word once the budget is met. We follow the paper, which masks
    complete words: a span ends before a word that does not fit, and another is drawn for the rest.
    """
    picked = np.zeros_like(passages.word_starts)
    cumulative = np.cumsum(span_lengths(how))
    _pick_spans(passages.word_starts, passages.lengths, how.mask_rate, cumulative, seeds, picked)
    return picked


def pick_words(
    passages: Passages, wordlike: np.ndarray, rate: float, seeds: np.ndarray
) -> np.ndarray:
    """[passage, length]: single whole words that do not touch, and no punctuation."""
    picked = np.zeros_like(passages.word_starts)
    eligible = wordlike[passages.tokens]
    _pick_words(passages.word_starts, passages.lengths, eligible, rate, seeds, picked)
    return picked


def corrupt(
    tokens: np.ndarray,
    picked: np.ndarray,
    shares: tuple[float, float],
    frequencies: np.ndarray,
    seeds: np.ndarray,
) -> pa.Array:
    """Each passage's edits. Picked tokens that touch form one span, which has one fate.

    `shares` are the chances of [MASK] and of tokens drawn by frequency. The other spans stay.
    """
    most = int(np.count_nonzero(picked))
    bounds, kinds = np.empty((2, most), np.int32), np.empty(most, np.uint8)
    put = Ragged(np.zeros(most + 1, np.int64), np.empty(most, np.uint32))
    offsets = _corrupt(tokens, picked, *shares, np.cumsum(frequencies), seeds, bounds, kinds, put)
    count = offsets[-1]
    replacements = Ragged(put.offsets[: count + 1], put.values).as_lists()
    fields = [*bounds[:, :count], kinds[:count], replacements, pa.nulls(count, pa.int64())]
    return pa.LargeListArray.from_arrays(
        offsets, pa.StructArray.from_arrays(fields, type=tables.EDIT)
    )


@inlined
def _first_above(rising: np.ndarray, value: float) -> int:
    low, high = 0, len(rising) - 1
    while low < high:
        middle = (low + high) // 2
        if rising[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


@inlined
def _word_at(starts: np.ndarray, row: int, length: int, token: int) -> tuple[int, int]:
    start, end = token, token + 1
    while start > 0 and not starts[row, start] and end - start <= LONGEST_WORD:
        start -= 1
    while end < length and not starts[row, end] and end - start <= LONGEST_WORD:
        end += 1
    return (start, end) if end - start <= LONGEST_WORD else (token, token + 1)


@kernel
def _pick_spans(
    starts: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    cumulative: np.ndarray,
    seeds: np.ndarray,
    picked: np.ndarray,
) -> None:
    for row, length in enumerate(lengths):
        budget, used, misses = max(1, math.ceil(rate * length - 1e-9)), 0, 0
        while used < budget and misses < _MOST_MISSES:
            words = 1 + _first_above(cumulative, uniform(seeds, row))
            token = int(uniform(seeds, row) * length)
            while picked[row, token]:
                token = int(uniform(seeds, row) * length)
            before = used
            while words and token < length:
                start, token = _word_at(starts, row, length, token)
                if not picked[row, start]:
                    if used and used + token - start > budget:  # a first word is always taken
                        break
                    for at in range(start, token):
                        picked[row, at] = True
                    used += token - start
                words -= 1
            misses += used == before


@kernel
def _pick_words(
    starts: np.ndarray,
    lengths: np.ndarray,
    eligible: np.ndarray,
    rate: float,
    seeds: np.ndarray,
    picked: np.ndarray,
) -> None:
    for row, length in enumerate(lengths):
        end = 0
        while end < length:
            start, end = _word_at(starts, row, length, end)
            apart = start == 0 or not picked[row, start - 1]
            if apart and eligible[row, end - 1] and uniform(seeds, row) < rate:
                for at in range(start, end):
                    picked[row, at] = True


@kernel
def _corrupt(
    tokens: np.ndarray,
    picked: np.ndarray,
    masked: float,
    random: float,
    cumulative: np.ndarray,
    seeds: np.ndarray,
    bounds: np.ndarray,
    kinds: np.ndarray,
    put: Ragged,
) -> np.ndarray:
    offsets, count, size = np.zeros(len(tokens) + 1, np.int64), 0, 0
    for row in range(len(tokens)):
        at = 0
        while at < tokens.shape[1]:
            if picked[row, at]:
                fate = uniform(seeds, row)
                kind = _MASK if fate < masked else _RANDOM if fate < masked + random else _KEEP
                bounds[0, count], kinds[count] = at, kind
                while at < tokens.shape[1] and picked[row, at]:
                    token = MASK if kind == _MASK else tokens[row, at]
                    if kind == _RANDOM:
                        token = _first_above(cumulative, uniform(seeds, row) * cumulative[-1])
                    put.values[size] = token
                    at, size = at + 1, size + 1
                bounds[1, count], put.offsets[count + 1] = at, size
                count += 1
            at += 1
        offsets[row + 1] = count
    return offsets
