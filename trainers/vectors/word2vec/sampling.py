"""What word2vec draws at random: the subsampling of common words, and the negatives."""

from typing import NamedTuple

import numpy as np

from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.lines import END

_HALF_BITS = np.uint64(32)


class NoiseDistribution(NamedTuple):
    """The distribution of negatives, as Walker's alias table.

    A word is drawn uniformly. It stands if 32 random bits fall below its threshold, and otherwise
    its alias takes its place.
    """

    thresholds: np.ndarray
    aliases: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, power: float) -> "NoiseDistribution":
        weights = counts.astype(np.float64) ** power
        return cls(*_alias_table(weights * len(weights) / weights.sum()))


def subsampling_probabilities(counts: np.ndarray, sample: float) -> np.ndarray:
    """min(1, (sqrt(f / t) + 1) t / f) for a word of relative frequency f, as in word2vec."""
    if not sample:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + ratio)


@inlined
def draw_noise(thresholds: np.ndarray, aliases: np.ndarray, bits: np.uint64) -> np.int64:
    """The high half of the random bits chooses the word, and the low half meets its threshold."""
    word = (bits >> _HALF_BITS) * np.uint64(len(aliases)) >> _HALF_BITS
    alias = np.int64(aliases[word])
    stands = -np.int64(np.uint32(bits) < thresholds[word])  # a mask, since a branch would be random
    return alias ^ (alias ^ np.int64(word)) & stands


@kernel
def subsample(
    ids: np.ndarray, keep_probabilities: np.ndarray, line_share: float, seed: int
) -> np.ndarray:
    """Keeps a share of the lines, and each word by its probability. END stands at both ends."""
    kept = np.full(len(ids) + 2, END, np.int32)
    size = 1
    keeps_line = mix(seed, len(ids)) < line_share * 2.0**64
    for at in range(len(ids)):
        draw = np.int64(mix(seed, at) >> _HALF_BITS) * 2.0**-32
        # Every id is written, and `size` passes only those that stay: a branch would be random.
        kept[size] = ids[at]
        if ids[at] == END:
            keeps_line = draw < line_share
            size += kept[size - 1] != END
        elif ids[at] >= 0:
            size += keeps_line & (draw < keep_probabilities[ids[at]])
    kept[size] = END
    return kept[: size + 1]


@kernel
def _alias_table(heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`heights` have a mean of 1. Each short one is filled up from a tall one, its alias."""
    thresholds = np.full(len(heights), 2**32 - 1, np.uint32)
    aliases = np.arange(len(heights)).astype(np.uint32)
    short_words = list(np.flatnonzero(heights < 1))
    tall_words = list(np.flatnonzero(heights >= 1))
    while short_words and tall_words:
        short = short_words.pop()
        tall = tall_words[-1]
        thresholds[short] = heights[short] * 2.0**32
        aliases[short] = tall
        heights[tall] -= 1 - heights[short]
        if heights[tall] < 1:
            short_words.append(tall_words.pop())
    return thresholds, aliases
