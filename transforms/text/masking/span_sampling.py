"""Chooses the tokens to mask, and returns them as boolean arrays of shape [example, length]."""

import math

import numpy as np

from ....schemas.config.tokens import SpanLengths
from ..kernels.jit import bare_kernel, helper
from ..kernels.random import first_above, uniform
from .passages import Passages, word_at

_MAX_FAILED_SPANS = 32
_START, _END, _COST = range(3)  # the fields of a group


def span_length_probabilities(settings: SpanLengths) -> np.ndarray:
    """The probabilities of 1, 2, ... words are geometric, and renormalised rather than clamped."""
    weights = (1 - settings.span_p) ** np.arange(settings.max_span)
    return weights / weights.sum()


def pick_spans(
    passages: Passages, rate: float, settings: SpanLengths, seeds: np.ndarray
) -> np.ndarray:
    """Picks spans of whole words, up to the budget of tokens (SpanBERT, section 3.1).

    The authors' code stops inside a word once the budget is met. We follow the paper, which masks
    complete words: a span ends before a word that does not fit, and another is drawn for the rest.
    """
    cumulative = np.cumsum(span_length_probabilities(settings))
    picked = np.zeros_like(passages.word_starts)
    _pick_spans(passages.word_starts, passages.lengths, rate, cumulative, seeds, picked)
    return picked


@bare_kernel
def _pick_spans(
    word_starts: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    cumulative: np.ndarray,
    seeds: np.ndarray,
    picked: np.ndarray,
) -> None:
    for row in range(len(lengths)):
        length = lengths[row]
        budget = max(1, math.ceil(rate * length - 1e-9))
        used = failures = 0
        while used < budget and failures < _MAX_FAILED_SPANS:
            words_left = 1 + first_above(cumulative, uniform(seeds, row))
            token = int(uniform(seeds, row) * length)
            while picked[row, token]:
                token = int(uniform(seeds, row) * length)
            used_before = used
            while words_left and token < length:
                start, end = word_at(word_starts, row, length, token)
                if not picked[row, start]:
                    if used and used + end - start > budget:  # The first word is always taken.
                        break
                    for at in range(start, end):
                        picked[row, at] = True
                    used += end - start
                token = end
                words_left -= 1
            if used == used_before:
                failures += 1


def corruption_counts(
    tokens: int, rate: float, mean_span: float, max_spans: int
) -> tuple[int, int]:
    """How many of its tokens T5 masks, and in how many spans."""
    masked = min(max(round(tokens * rate), 1), tokens - 1)
    spans = max(round(masked / mean_span), 1)
    return masked, min(spans, masked, tokens - masked, max_spans)


def pick_runs(
    passages: Passages, rate: float, mean_span: float, max_spans: int, seeds: np.ndarray
) -> np.ndarray:
    """Picks T5's spans: kept and masked runs alternate, from a kept one to a masked one."""
    lengths = range(passages.tokens.shape[1] + 1)
    counts = np.array([corruption_counts(length, rate, mean_span, max_spans) for length in lengths])
    picked = np.zeros_like(passages.word_starts)
    _pick_runs(passages.lengths, counts, seeds, picked)
    return picked


@helper
def _draw_first_part(total: int, parts: int, seeds: np.ndarray, row: int) -> int:
    """The size of the first of `parts` non-empty parts, where all divisions are equally likely."""
    size = 1
    while size < total and uniform(seeds, row) * (total - size) >= parts - 1:
        size += 1
    return size


@bare_kernel
def _pick_runs(
    lengths: np.ndarray, counts_by_length: np.ndarray, seeds: np.ndarray, picked: np.ndarray
) -> None:
    for row in range(len(lengths)):
        length = lengths[row]
        masked_left = counts_by_length[length, 0]
        end = 0
        for spans_left in range(counts_by_length[length, 1], 0, -1):
            kept_left = length - end - masked_left
            start = end + _draw_first_part(kept_left, spans_left, seeds, row)
            end = start + _draw_first_part(masked_left, spans_left, seeds, row)
            masked_left -= end - start
            for at in range(start, end):
                picked[row, at] = True


def pick_groups(
    starts: np.ndarray,
    counted: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    seeds: np.ndarray,
    preferred: np.ndarray | None = None,
) -> np.ndarray:
    """BERT's draw: groups in random order, each taken whole if it fits, and the first in any case.

    The budget is `rate` of the `counted` tokens, and a group costs as many as it has of those.
    Groups with a `preferred` token are drawn before the rest.
    """
    if preferred is None:
        preferred = np.zeros_like(starts)
    groups = np.empty((2, starts.shape[1], 3), np.int64)  # [tier, group, field]
    tier_sizes = np.zeros(2, np.int64)
    picked = np.zeros_like(starts)
    _pick_groups(starts, counted, preferred, lengths, rate, seeds, groups, tier_sizes, picked)
    return picked


@bare_kernel
def _pick_groups(
    starts: np.ndarray,
    counted: np.ndarray,
    preferred: np.ndarray,
    lengths: np.ndarray,
    rate: float,
    seeds: np.ndarray,
    groups: np.ndarray,
    tier_sizes: np.ndarray,
    picked: np.ndarray,
) -> None:
    """Tier 1 has the preferred groups, and tier 0 the others."""
    for row in range(len(lengths)):
        tier_sizes[0] = tier_sizes[1] = 0
        length = lengths[row]
        total_cost = end = 0
        while end < length:
            start, end = word_at(starts, row, length, end)
            cost = tier = 0
            for at in range(start, end):
                cost += counted[row, at]
                tier |= preferred[row, at]
            group = tier_sizes[tier]
            groups[tier, group, _START] = start
            groups[tier, group, _END] = end
            groups[tier, group, _COST] = cost
            tier_sizes[tier] += 1
            total_cost += cost

        budget = max(1, round(rate * total_cost))
        used = 0
        for tier in (1, 0):
            remaining = tier_sizes[tier]
            while remaining and used < budget:
                drawn = int(uniform(seeds, row) * remaining)
                if not used or used + groups[tier, drawn, _COST] <= budget:
                    used += groups[tier, drawn, _COST]
                    for at in range(groups[tier, drawn, _START], groups[tier, drawn, _END]):
                        picked[row, at] = True
                remaining -= 1
                for field in range(3):  # The last group takes the place of the drawn one.
                    groups[tier, drawn, field] = groups[tier, remaining, field]


def pick_lone_words(
    passages: Passages, wordlike: np.ndarray, rate: float, seeds: np.ndarray
) -> np.ndarray:
    """Picks single whole words that do not touch, and no punctuation."""
    picked = np.zeros_like(passages.word_starts)
    _pick_lone_words(passages, wordlike, rate, seeds, picked)
    return picked


@bare_kernel
def _pick_lone_words(
    passages: Passages, wordlike: np.ndarray, rate: float, seeds: np.ndarray, picked: np.ndarray
) -> None:
    lengths, tokens, word_starts, _ = passages
    for row in range(len(lengths)):
        end = 0
        while end < lengths[row]:
            start, end = word_at(word_starts, row, lengths[row], end)
            follows_picked = start > 0 and picked[row, start - 1]
            if not follows_picked and wordlike[tokens[row, end - 1]] and uniform(seeds, row) < rate:
                for at in range(start, end):
                    picked[row, at] = True


def pick_apart(rows: np.ndarray, eligible: np.ndarray, costs: np.ndarray, room: int) -> np.ndarray:
    """Flags each eligible item that follows no picked one in its row, and fits the row's `room`."""
    picked = np.zeros_like(eligible)
    _pick_apart(rows, eligible, costs, room, picked)
    return picked


@bare_kernel
def _pick_apart(
    rows: np.ndarray, eligible: np.ndarray, costs: np.ndarray, room: int, picked: np.ndarray
) -> None:
    room_left = room
    for item in range(len(rows)):
        continues_row = item > 0 and rows[item] == rows[item - 1]
        if not continues_row:
            room_left = room
        follows_picked = continues_row and picked[item - 1]
        if eligible[item] and costs[item] <= room_left and not follows_picked:
            picked[item] = True
            room_left -= costs[item]
