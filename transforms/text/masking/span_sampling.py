"""Chooses the tokens to hide. Each function gives flags, as [example, length]."""

import math

import numpy as np

from ....schemas.config.tokens import SpanLengths
from ..kernels.jit import inlined, kernel
from ..kernels.random import first_above, uniform
from .passages import Passages, word_at

_MOST_MISSES = 32


def span_lengths(how: SpanLengths) -> np.ndarray:
    """The chances of 1, 2, ... words: geometric, and renormalised rather than clamped."""
    chances = (1 - how.span_p) ** np.arange(how.max_span)
    return chances / chances.sum()


def pick_spans(passages: Passages, rate: float, how: SpanLengths, seeds: np.ndarray) -> np.ndarray:
    """Spans of whole words, up to the budget of tokens (SpanBERT, section 3.1).

    The authors' code stops inside a word once the budget is met. We follow the paper, which masks
    complete words: a span ends before a word that does not fit, and another is drawn for the rest.
    """
    return _pick_spans(passages, rate, np.cumsum(span_lengths(how)), seeds)


def corruption_counts(tokens: int, rate: float, mean_span: float, most: int) -> tuple[int, int]:
    """How many of T5's tokens are hidden, and in how many spans."""
    hidden = min(max(round(tokens * rate), 1), tokens - 1)
    return hidden, min(max(round(hidden / mean_span), 1), hidden, tokens - hidden, most)


def pick_runs(
    passages: Passages, rate: float, mean_span: float, most: int, seeds: np.ndarray
) -> np.ndarray:
    """T5's spans: kept and hidden runs take turns, from a kept one to a hidden one."""
    sizes = range(passages.tokens.shape[1] + 1)
    counts = np.array([corruption_counts(size, rate, mean_span, most) for size in sizes])
    return _pick_runs(passages, counts, seeds)


def pick_groups(
    starts: np.ndarray,
    counted: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    seeds: np.ndarray,
    first: np.ndarray | None = None,
) -> np.ndarray:
    """BERT's draw: groups in random order, each taken whole if it fits, and the first in any case.

    The budget is `rate` of the `counted` tokens, and a group costs as many as it has of those.
    Groups with a token that is flagged `first` are drawn before the rest.
    """
    first = np.zeros_like(starts) if first is None else first
    return _pick_groups(starts, counted, lengths, rate, seeds, first)


@kernel
def _pick_groups(
    starts: np.ndarray,
    counted: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    seeds: np.ndarray,
    first: np.ndarray,
) -> np.ndarray:
    picked, groups = np.zeros_like(starts), np.empty((2, starts.shape[1], 3), np.int64)
    counts = np.zeros(2, np.int64)
    for row, length in enumerate(lengths):
        counts[0] = counts[1] = total = end = used = 0
        while end < length:
            start, end = word_at(starts, row, length, end)
            cost = tier = 0
            for at in range(start, end):
                cost, tier = cost + counted[row, at], tier | first[row, at]
            at = counts[tier]
            groups[tier, at, 0], groups[tier, at, 1], groups[tier, at, 2] = start, end, cost
            counts[tier], total = at + 1, total + cost
        budget = max(1, round(rate * total))
        for tier in (1, 0):
            count = counts[tier]
            while count and used < budget:
                drawn, count = int(uniform(seeds, row) * count), count - 1
                if not used or used + groups[tier, drawn, 2] <= budget:
                    used += groups[tier, drawn, 2]
                    for at in range(groups[tier, drawn, 0], groups[tier, drawn, 1]):
                        picked[row, at] = True
                for field in range(3):
                    groups[tier, drawn, field] = groups[tier, count, field]
    return picked


@kernel
def pick_apart(rows: np.ndarray, wanted: np.ndarray, costs: np.ndarray, room: int) -> np.ndarray:
    """Of the `wanted` items, those that follow no picked one and that their row has room for."""
    picked, left = np.zeros_like(wanted), room
    for at in range(len(rows)):
        follows = at > 0 and rows[at] == rows[at - 1]
        left = left if follows else room
        picked[at] = wanted[at] and costs[at] <= left and not (follows and picked[at - 1])
        left -= costs[at] * picked[at]
    return picked


@kernel
def pick_lone_words(
    passages: Passages, wordlike: np.ndarray, rate: float, seeds: np.ndarray
) -> np.ndarray:
    """Single whole words that do not touch, and no punctuation."""
    picked = np.zeros_like(passages.word_starts)
    for row, length in enumerate(passages.lengths):
        end = 0
        while end < length:
            start, end = word_at(passages.word_starts, row, length, end)
            apart = start == 0 or not picked[row, start - 1]
            if apart and wordlike[passages.tokens[row, end - 1]] and uniform(seeds, row) < rate:
                for at in range(start, end):
                    picked[row, at] = True
    return picked


@kernel
def _pick_spans(
    passages: Passages, rate: float, cumulative: np.ndarray, seeds: np.ndarray
) -> np.ndarray:
    starts, picked = passages.word_starts, np.zeros_like(passages.word_starts)
    for row, length in enumerate(passages.lengths):
        budget, used, misses = max(1, math.ceil(rate * length - 1e-9)), 0, 0
        while used < budget and misses < _MOST_MISSES:
            words = 1 + first_above(cumulative, uniform(seeds, row))
            token = int(uniform(seeds, row) * length)
            while picked[row, token]:
                token = int(uniform(seeds, row) * length)
            before = used
            while words and token < length:
                start, token = word_at(starts, row, length, token)
                if not picked[row, start]:
                    if used and used + token - start > budget:  # a first word is always taken
                        break
                    for at in range(start, token):
                        picked[row, at] = True
                    used += token - start
                words -= 1
            misses += used == before
    return picked


@inlined
def _first_part(total: int, parts: int, seeds: np.ndarray, row: int) -> int:
    """The size of the first of `parts` non-empty parts, where all divisions are equally likely."""
    size = 1
    while size < total and uniform(seeds, row) * (total - size) >= parts - 1:
        size += 1
    return size


@kernel
def _pick_runs(passages: Passages, counts: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    picked = np.zeros_like(passages.word_starts)
    for row, length in enumerate(passages.lengths):
        end, hidden = 0, counts[length, 0]
        for spans in range(counts[length, 1], 0, -1):
            start = end + _first_part(length - end - hidden, spans, seeds, row)
            end = start + _first_part(hidden, spans, seeds, row)
            hidden -= end - start
            for at in range(start, end):
                picked[row, at] = True
    return picked
