"""From the counts of one range of n-grams to probabilities and backoff weights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.methods.language import NgramSettings
from ....transforms.text.kernels.arrays import numbers

FALLBACK = (0.5, 1.0, 1.5)  # the discounts, where the counts give none


class Level(NamedTuple):
    """The n-grams of one order, sorted by their history from its last token back, then their own.

    A history's parent is the same without its oldest token.
    """

    # For each n-gram:
    history: np.ndarray
    token: np.ndarray
    raw: np.ndarray
    adjusted: np.ndarray  # Kneser-Ney's count
    shorter: np.ndarray  # its place in the level below, which for a bigram is its token
    # For each history:
    parent: np.ndarray
    oldest: np.ndarray
    is_real: np.ndarray  # or padded from before the start of a text
    is_whole: np.ndarray  # it cannot be longer

    @classmethod
    def unigrams(cls, raw: np.ndarray, adjusted: np.ndarray, is_top: bool) -> "Level":
        tokens, root = np.arange(len(raw)), np.zeros(1, np.int64)
        own = 0 * tokens, tokens, raw, raw if is_top else adjusted, tokens
        return cls(*own, root, root, np.array([True]), np.array([is_top]))

    def counts(self, how: NgramSettings) -> np.ndarray:
        return self.adjusted if how.smoothing == "kneser-ney" else self.raw

    def count_of_counts(self, how: NgramSettings) -> np.ndarray:
        """How many n-grams have a count of 1, 2, 3 and 4."""
        counts = self.counts(how).clip(max=5) * self.is_real[self.history]
        return np.bincount(counts, minlength=6)[1:5]

    def kept(self, how: NgramSettings, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Which n-grams stay, and how many of them each history has."""
        limit = [0, *how.prune[:order]][-1] if order > 1 else -1
        kept = (self.raw > limit) & self.is_real[self.history]
        return kept, np.bincount(self.history[kept], minlength=len(self.oldest))


def levels_of(table: pa.Table, end: int) -> list[Level]:
    """From the bigrams up, for a table of `histories`."""
    *backs, token, raw = (numbers(table, name) for name in table.column_names)
    shared = np.full(len(token), len(backs), np.int8)  # tokens of its history with the row before
    for distance, back in reversed([*enumerate(backs)]):
        shared[1:][back[1:] != back[:-1]] = distance
    shared[:1] = -1
    firsts = np.flatnonzero(shared < len(backs))
    history, adjusted, levels = np.cumsum(shared < len(backs)) - 1, raw, []
    for length in range(len(backs), 0, -1):
        oldest, is_new = backs[length - 1][firsts], shared[firsts] < length - 1
        is_whole, parent = (oldest == end) | (length == len(backs)), np.cumsum(is_new) - 1
        own = history, token, raw, np.where(is_whole[history], raw, adjusted)
        if length == 1:
            levels.append(Level(*own, token, parent, oldest, np.ones_like(is_whole), is_whole))
            break
        keys, shorter, adjusted = np.unique(parent[history] << 32 | token, False, True, True)
        is_real = backs[length - 2][firsts] != end
        levels.append(Level(*own, shorter, parent, oldest, is_real, is_whole))
        history, token, firsts = keys >> 32, keys.astype(np.uint32), firsts[is_new]
        raw = np.bincount(shorter, raw).astype(np.int64)
    return levels[::-1]


def discounts_of(count_of_counts: np.ndarray) -> tuple[float, ...] | None:
    """For counts of 1, 2 and more (Chen and Goodman 1999), if there is text enough."""
    n = count_of_counts.tolist()
    if not all(n[:3]):
        return None
    ratio = n[0] / (n[0] + 2 * n[1])
    found = tuple(k - (k + 1) * ratio * n[k] / n[k - 1] for k in (1, 2, 3))
    return found if all(0 < each <= k for k, each in enumerate(found, 1)) else None


class Smoothed(NamedTuple):
    level: Level
    kept: np.ndarray
    sizes: np.ndarray  # of the histories, in kept n-grams
    chances: np.ndarray
    backoffs: np.ndarray


class Smoothing(NamedTuple):
    settings: NgramSettings
    vocabulary: int
    discounts: list[tuple[float, ...]]  # from the unigrams up

    def apply(self, levels: list[Level], order: int, lower: np.ndarray) -> Iterator[Smoothed]:
        """The first level has this order. `lower` has the probabilities of the one below it."""
        for number, level in enumerate(levels, order):
            yield (found := self._smooth(level, number, lower[level.shorter]))
            lower = found.chances

    def _smooth(self, level: Level, order: int, lower: np.ndarray) -> Smoothed:
        """What a history's n-grams do not keep for themselves goes by the shorter history."""
        how, history, counts = self.settings, level.history, level.counts(self.settings)
        totals, (kept, sizes) = np.bincount(history, counts), level.kept(how, order)
        if how.smoothing == "add-delta":  # the shorter ones are then uniform
            own, totals = counts * level.is_whole[history], totals + how.delta * self.vocabulary
        else:
            own = counts - np.array([0, *self.discounts[order - 1]])[counts.clip(max=3)]
        own = own * kept / totals[history]
        freed = 1 - np.bincount(history, own)
        if how.smoothing != "backoff" or order == 1:
            return Smoothed(level, kept, sizes, own + freed[history] * lower, freed)
        # It goes to the unseen tokens alone, unless there are none or a seen one would get nothing.
        unseen = 1 - np.bincount(history, lower * kept)
        mixes = (unseen < 1e-9) | (np.bincount(history, kept & (own == 0)) > 0)
        chances = own + (freed * mixes)[history] * lower
        return Smoothed(level, kept, sizes, chances, freed / np.where(mixes, 1, unseen))
