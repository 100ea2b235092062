"""What word2vec draws at random: which words are kept, and which stand as negatives."""

from typing import NamedTuple

import numpy as np

from ....transforms.text.kernels.jit import inlined, kernel
from ....transforms.text.kernels.random import mix
from ....transforms.text.words.lines import END

_HALF = np.uint64(32)


class Noise(NamedTuple):
    """Walker's alias table: a word drawn evenly stays below its threshold, or else is its alias."""

    thresholds: np.ndarray
    aliases: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, power: float) -> "Noise":
        weights = counts.astype(np.float64) ** power
        return cls(*_alias_table(weights * len(weights) / weights.sum()))


def keep_chances(counts: np.ndarray, sample: float) -> np.ndarray:
    """min(1, (sqrt(f / t) + 1) t / f) for a word of relative frequency f, as in word2vec."""
    if not sample:
        return np.ones(len(counts))
    ratio = sample * counts.sum() / np.maximum(counts, 1)
    return np.minimum(1, np.sqrt(ratio) + ratio)


@inlined
def draw_noise(thresholds: np.ndarray, aliases: np.ndarray, bits: np.uint64) -> np.int64:
    word = (bits >> _HALF) * np.uint64(len(aliases)) >> _HALF
    return np.int64(word) if np.uint32(bits) < thresholds[word] else np.int64(aliases[word])


@kernel
def thin_out(ids: np.ndarray, chances: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Keeps a `share` of the lines, and each word by its chance. END stands at both ends."""
    kept = np.full(len(ids) + 2, END, np.int32)
    size = 1
    taken = mix(seed, len(ids)) < share * 2.0**64
    for at in range(len(ids)):
        draw = np.int64(mix(seed, at) >> _HALF) * 2.0**-32
        kept[size] = ids[at]
        if ids[at] == END:
            taken = draw < share
            size += kept[size - 1] != END
        elif ids[at] >= 0:
            size += taken & (draw < chances[ids[at]])
    kept[size] = END
    return kept[: size + 1]


@kernel
def _alias_table(heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    thresholds = np.full(len(heights), 2**32 - 1, np.uint32)
    aliases = np.arange(len(heights)).astype(np.uint32)
    low, high = list(np.flatnonzero(heights < 1)), list(np.flatnonzero(heights >= 1))
    while low and high:
        short, tall = low.pop(), high[-1]
        thresholds[short], aliases[short] = heights[short] * 2.0**32, tall
        heights[tall] -= 1 - heights[short]
        if heights[tall] < 1:
            low.append(high.pop())
    return thresholds, aliases
