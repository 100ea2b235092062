"""From the counts of one range of n-grams to probabilities and backoff weights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.methods.language import NgramSettings
from ....transforms.text.kernels.arrays import numbers, read_only
from ....transforms.text.kernels.bitset import Bitset, sort_distinct
from ....transforms.text.kernels.jit import bare_kernel

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)  # for an order whose counts give no estimate


class OrderCounts(NamedTuple):
    """The n-grams of one order, sorted by their history from its last token back, then by token.

    A history's parent is the same history without its oldest token.
    """

    # These have an entry for each n-gram.
    history: np.ndarray  # an index into the arrays below
    token: np.ndarray
    raw: np.ndarray
    adjusted: np.ndarray  # Kneser-Ney's continuation count
    suffix: np.ndarray  # its index in the order below, which for a bigram is its token
    # These have an entry for each history.
    parent: np.ndarray
    oldest_token: np.ndarray
    is_real: np.ndarray  # false if it is padded from before the start of a text
    is_maximal: np.ndarray  # it has the top order or starts a text, so it cannot be longer

    @classmethod
    def unigrams(cls, raw: np.ndarray, adjusted: np.ndarray, is_top_order: bool) -> "OrderCounts":
        tokens = np.arange(len(raw))
        root = np.zeros(1, np.int64)
        return cls(
            history=np.zeros_like(tokens),
            token=tokens,
            raw=raw,
            adjusted=raw if is_top_order else adjusted,
            suffix=tokens,
            parent=root,
            oldest_token=root,
            is_real=np.array([True]),
            is_maximal=np.array([is_top_order]),
        )

    def counts(self, settings: NgramSettings) -> np.ndarray:
        return self.adjusted if settings.smoothing == "kneser-ney" else self.raw

    def count_of_counts(self, settings: NgramSettings) -> np.ndarray:
        """Returns how many n-grams have a count of 1, 2, 3 and 4."""
        counts = self.counts(settings).clip(max=5) * self.is_real[self.history]
        return np.bincount(counts, minlength=6)[1:5]

    def prune(self, settings: NgramSettings, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns which n-grams are kept, and how many of those each history has."""
        if order == 1:
            threshold = -1  # even a token that was never seen is kept
        elif settings.prune:
            threshold = settings.prune[:order][-1]
        else:
            threshold = 0
        is_kept = (self.raw > threshold) & self.is_real[self.history]
        return is_kept, np.bincount(self.history[is_kept], minlength=len(self.oldest_token))


def counts_by_order(table: pa.Table, end: int) -> list[OrderCounts]:
    """Derives all orders, from the bigrams up, from the top order's sorted `histories` table."""
    # `context[d]` is the token d + 1 places before the predicted one.
    *context, token, raw = (numbers(table, name) for name in table.column_names)
    max_length = len(context)
    shared_length = _shared_history_lengths(context)
    starts_history = shared_length < max_length
    first_rows = np.flatnonzero(starts_history)  # each history's first row in the table
    history = np.cumsum(starts_history) - 1
    adjusted = raw

    orders = []
    for length in range(max_length, 0, -1):
        oldest_token = context[length - 1][first_rows]
        starts_parent = shared_length[first_rows] < length - 1
        is_maximal = (oldest_token == end) | (length == max_length)
        counts = OrderCounts(
            history=history,
            token=token,
            raw=raw,
            adjusted=np.where(is_maximal[history], raw, adjusted),
            suffix=token,
            parent=np.cumsum(starts_parent) - 1,
            oldest_token=oldest_token,
            is_real=np.ones_like(is_maximal),
            is_maximal=is_maximal,
        )
        if length == 1:
            orders.append(counts)
            break
        suffix, history, token = _suffixes(counts.parent[history], token)
        is_real = context[length - 2][first_rows] != end
        orders.append(counts._replace(suffix=suffix, is_real=is_real))
        adjusted = np.bincount(suffix)
        raw = np.bincount(suffix, weights=raw).astype(np.int64)
        first_rows = first_rows[starts_parent]
    return orders[::-1]


def _suffixes(parents: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merges the n-grams that differ only in their oldest token, which gives the order below.

    Returns each n-gram's index in that order, and then that order's histories and tokens.
    """
    token_count = int(tokens.max()) + 1
    indices = np.empty_like(parents)
    histories = np.empty_like(parents)
    merged = np.empty_like(tokens)
    scratch = Bitset.empty(token_count), np.empty(token_count, np.int64)
    size = _merge_by_parent(parents, read_only(tokens), *scratch, indices, histories, merged)
    return indices, histories[:size], merged[:size]


@bare_kernel
def _merge_by_parent(
    parents: np.ndarray,
    tokens: np.ndarray,
    bitset: Bitset,
    index_of_token: np.ndarray,
    indices: np.ndarray,
    histories: np.ndarray,
    merged: np.ndarray,
) -> int:
    size = 0
    first = 0
    for stop in range(1, len(parents) + 1):
        if stop < len(parents) and parents[stop] == parents[first]:
            continue
        if stop == first + 1:  # Most long histories are seen once, and need no sorting.
            histories[size] = parents[first]
            merged[size] = tokens[first]
            indices[first] = size
            size += 1
        else:
            count = sort_distinct(tokens[first:stop], merged[size:], bitset)
            for index in range(size, size + count):
                histories[index] = parents[first]
                index_of_token[merged[index]] = index
            for ngram in range(first, stop):
                indices[ngram] = index_of_token[tokens[ngram]]
            size += count
        first = stop
    return size


def _shared_history_lengths(context: list[np.ndarray]) -> np.ndarray:
    """Counts the most recent tokens that each row shares with the one before. Row 0 gets -1."""
    lengths = np.full(len(context[0]), len(context), np.int8)
    for distance in reversed(range(len(context))):
        tokens = context[distance]
        lengths[1:][tokens[1:] != tokens[:-1]] = distance
    lengths[:1] = -1
    return lengths


def estimate_discounts(count_of_counts: np.ndarray) -> tuple[float, ...] | None:
    """Returns D1, D2 and D3+ (Chen and Goodman 1999), or None if there is too little text."""
    n = count_of_counts.tolist()
    if not all(n[:3]):
        return None
    ratio = n[0] / (n[0] + 2 * n[1])
    discounts = tuple(k - (k + 1) * ratio * n[k] / n[k - 1] for k in (1, 2, 3))
    are_valid = all(0 < discount <= k for k, discount in enumerate(discounts, 1))
    return discounts if are_valid else None


class SmoothedOrder(NamedTuple):
    counts: OrderCounts
    is_kept: np.ndarray  # [n-gram]
    kept_per_history: np.ndarray
    probabilities: np.ndarray  # [n-gram]
    backoffs: np.ndarray  # [history]


class Smoother(NamedTuple):
    settings: NgramSettings
    vocabulary_size: int
    discounts: list[tuple[float, ...]]  # from the unigrams up

    def apply(
        self, orders: list[OrderCounts], first_order: int, lower: np.ndarray
    ) -> Iterator[SmoothedOrder]:
        """`lower` has the probabilities of the order below the first."""
        for order, counts in enumerate(orders, first_order):
            smoothed = self._smooth(counts, order, lower[counts.suffix])
            yield smoothed
            lower = smoothed.probabilities

    def _smooth(self, ngrams: OrderCounts, order: int, lower: np.ndarray) -> SmoothedOrder:
        """The mass that discounting and pruning free is shared out by the shorter history."""
        settings = self.settings
        history = ngrams.history
        counts = ngrams.counts(settings)
        totals = np.bincount(history, weights=counts)
        is_kept, kept_per_history = ngrams.prune(settings, order)
        if settings.smoothing == "add-delta":  # the lower orders are then uniform
            discounted = counts * ngrams.is_maximal[history]
            totals = totals + settings.delta * self.vocabulary_size
        else:
            discounted = counts - np.array([0, *self.discounts[order - 1]])[counts.clip(max=3)]
        retained = discounted * is_kept / totals[history]
        freed = 1 - np.bincount(history, weights=retained)

        if settings.smoothing != "backoff" or order == 1:
            probabilities = retained + freed[history] * lower
            return SmoothedOrder(ngrams, is_kept, kept_per_history, probabilities, freed)

        # Backoff gives it to the unseen tokens alone. A history is interpolated instead if it has
        # no unseen tokens, or if a seen one would get nothing.
        unseen_mass = 1 - np.bincount(history, weights=lower * is_kept)
        has_zero = np.bincount(history, weights=is_kept & (retained == 0)) > 0
        is_interpolated = (unseen_mass < 1e-9) | has_zero
        probabilities = retained + np.where(is_interpolated, freed, 0)[history] * lower
        backoffs = freed / np.where(is_interpolated, 1, unseen_mass)
        return SmoothedOrder(ngrams, is_kept, kept_per_history, probabilities, backoffs)
