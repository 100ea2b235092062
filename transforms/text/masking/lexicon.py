"""ERNIE-Gram's n-grams: how they are ranked, and how a text is segmented into them."""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import bare_kernel
from ..kernels.random import mix
from ..kernels.search import lower_bound
from .passages import Passages

MAX_NGRAM_TOKENS = 16  # in tokens
NO_NGRAM = -1


def t_scores(counts: np.ndarray, total: int, expected: np.ndarray) -> np.ndarray:
    """`expected` is the product of an n-gram's unigram probabilities."""
    observed = counts / total
    variance = np.maximum(observed * (1 - observed), 1e-300)
    return (observed - expected) / np.sqrt(variance / total)


class NgramUnits(NamedTuple):
    """Both fields are [example, length]. Outside the n-grams, every token is a unit."""

    starts: np.ndarray
    ngrams: np.ndarray  # the id of the n-gram that starts at a token


def segment(passages: Passages, ngrams: Ragged) -> NgramUnits:
    """Finds the fewest units, and in a tie the longer on the left. N-grams cover whole words."""
    keys = np.zeros(len(ngrams.offsets) - 1, np.uint64)
    _hash_ngrams(ngrams.frozen(), keys)
    order = np.argsort(keys, kind="stable")
    units = NgramUnits(
        starts=np.zeros_like(passages.word_starts),
        ngrams=np.full(passages.tokens.shape, NO_NGRAM, np.int32),
    )
    fewest_units, first_ends, first_ngrams = np.zeros((3, passages.tokens.shape[1] + 1), np.int64)
    _segment(passages, keys[order], order, fewest_units, first_ends, first_ngrams, units)
    return units


@bare_kernel
def _hash_ngrams(ngrams: Ragged, keys: np.ndarray) -> None:
    for id in range(len(keys)):
        for at in range(ngrams.offsets[id], ngrams.offsets[id + 1]):
            keys[id] = mix(keys[id], ngrams.values[at])


@bare_kernel
def _segment(
    passages: Passages,
    keys: np.ndarray,
    ngram_ids: np.ndarray,
    fewest_units: np.ndarray,
    first_ends: np.ndarray,
    first_ngrams: np.ndarray,
    units: NgramUnits,
) -> None:
    """Dynamic programming from the right.

    For the text from each token on, it keeps the fewest units, and the end and id of the first.
    """
    lengths, tokens, word_starts, _ = passages
    for row in range(len(lengths)):
        length = lengths[row]
        fewest_units[length] = 0
        for start in range(length - 1, -1, -1):
            fewest_units[start] = 1 + fewest_units[start + 1]
            first_ends[start] = start + 1
            first_ngrams[start] = NO_NGRAM
            if not word_starts[row, start]:
                continue
            key = np.uint64(0)
            for end in range(start + 1, min(length, start + MAX_NGRAM_TOKENS) + 1):
                key = mix(key, tokens[row, end - 1])
                ends_word = end == length or word_starts[row, end]
                if ends_word and 1 + fewest_units[end] <= fewest_units[start]:
                    index = lower_bound(keys, key)
                    if index < len(keys) and keys[index] == key:
                        fewest_units[start] = 1 + fewest_units[end]
                        first_ends[start] = end
                        first_ngrams[start] = ngram_ids[index]
        at = 0
        while at < length:
            units.starts[row, at] = True
            units.ngrams[row, at] = first_ngrams[at]
            at = first_ends[at]
