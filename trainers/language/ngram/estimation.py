"""Estimates an n-gram model from counts that are split into ranges, one range at a time."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from ....schemas.errors import TextmillError
from ....schemas.methods.language import NgramSettings
from ....schemas.workspace.artifacts import Part
from ....transforms.text.tokenizers.tokenizer import TextTokenizer
from ...threads import map_in_order
from .smoothing import (
    FALLBACK_DISCOUNTS,
    OrderCounts,
    Smoother,
    counts_by_order,
    estimate_discounts,
)
from .trie import TrieLevel, partial_level, write_trie


def estimate(
    path: Path,
    ranges: Sequence[Part],
    settings: NgramSettings,
    tokenizer: TextTokenizer,
    threads: int,
) -> dict[str, Any]:
    """Writes the trie and returns the metrics.

    The discounts and the unigrams depend on all ranges, so each range is read twice.
    """
    ranges = [part for part in ranges if part.counters.get("ngrams")]
    if not ranges:
        raise TextmillError("The training text has no tokens. Check the corpus and `words`.")
    vocabulary_size = len(tokenizer)
    end = tokenizer.id("sep")

    unigrams, statistics = _survey(ranges, settings, tokenizer, threads)
    sizes, counts_of_counts = statistics[:, :2], statistics[:, 2:]
    estimates = [estimate_discounts(row) for row in counts_of_counts]
    discounts = [estimated or FALLBACK_DISCOUNTS for estimated in estimates]
    smoother = Smoother(settings, vocabulary_size, discounts)
    uniform = np.full(vocabulary_size, 1 / vocabulary_size)
    [smoothed_unigrams] = smoother.apply([unigrams], first_order=1, lower=uniform)
    no_parents = np.zeros(1, np.bool_)  # the empty history belongs to no range

    def smooth_range(part: Part) -> dict[int, TrieLevel]:
        orders = counts_by_order(part.table("histories"), end)
        results = smoother.apply(orders, first_order=2, lower=smoothed_unigrams.probabilities)
        levels = {}
        is_parent_kept = no_parents
        for order, smoothed in enumerate(results, 2):
            levels[order] = partial_level(smoothed, is_parent_kept)
            is_parent_kept = smoothed.kept_per_history > 0
        return levels

    unigram_level = {1: partial_level(smoothed_unigrams, no_parents)}
    higher_levels = map_in_order(smooth_range, ranges if settings.order > 1 else [], threads)
    write_trie(path, sizes, chain([unigram_level], higher_levels))

    metrics: dict[str, Any] = {"ngrams": sizes[:, 1].tolist(), "notes": []}
    if settings.smoothing != "add-delta":
        metrics["discounts"] = discounts
        if failed := [str(order) for order, estimated in enumerate(estimates, 1) if not estimated]:
            metrics["notes"].append(
                f"The counts of order {', '.join(failed)} give no discounts, as is usual with "
                "little or artificial text, so those are 0.5, 1 and 1.5."
            )
    return metrics


def _survey(
    ranges: Sequence[Part], settings: NgramSettings, tokenizer: TextTokenizer, threads: int
) -> tuple[OrderCounts, np.ndarray]:
    """The first pass, which returns the unigram counts and each order's statistics.

    The statistics are [order, 6]: the kept histories, the kept n-grams, and the count of counts.
    """
    vocabulary_size = len(tokenizer)
    end = tokenizer.id("sep")

    def statistics_of(counts: OrderCounts, order: int) -> list[int]:
        is_kept, kept_per_history = counts.prune(settings, order)
        histories = int(np.count_nonzero(kept_per_history))
        ngrams = int(np.count_nonzero(is_kept))
        return [histories, ngrams, *counts.count_of_counts(settings)]

    def survey_range(part: Part) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        orders = counts_by_order(part.table("histories"), end)
        bigrams = orders[0]
        raw = np.bincount(bigrams.token, weights=bigrams.raw, minlength=vocabulary_size)
        continuations = np.bincount(bigrams.token, minlength=vocabulary_size)
        statistics = [statistics_of(counts, order) for order, counts in enumerate(orders, 2)]
        return raw.astype(np.int64), continuations, np.array(statistics)

    raw = np.zeros(vocabulary_size, np.int64)
    continuations = np.zeros(vocabulary_size, np.int64)
    statistics = np.zeros((max(2, settings.order), 6), np.int64)  # bigrams are always counted
    for range_raw, range_continuations, range_statistics in map_in_order(
        survey_range, ranges, threads
    ):
        raw += range_raw
        continuations += range_continuations
        statistics[1:] += range_statistics
    unigrams = OrderCounts.unigrams(raw, continuations, is_top_order=settings.order == 1)
    statistics[0] = statistics_of(unigrams, order=1)
    return unigrams, statistics[: settings.order]
