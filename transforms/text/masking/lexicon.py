"""ERNIE-Gram's n-grams: how they are ranked, and how a text falls into them."""

from typing import NamedTuple

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import kernel
from ..kernels.random import mix
from .passages import Passages

LONGEST_NGRAM = 16  # tokens
NO_NGRAM = -1


def t_scores(counts: np.ndarray, total: int, by_chance: np.ndarray) -> np.ndarray:
    """`by_chance` is the product of an n-gram's unigram probabilities."""
    seen = counts / total
    return (seen - by_chance) / np.sqrt(np.maximum(seen * (1 - seen), 1e-300) / total)


class Units(NamedTuple):
    """Each as [example, length]. Outside the n-grams, every token is a unit."""

    starts: np.ndarray
    ngrams: np.ndarray  # the id of the n-gram that starts at a token


def segment(passages: Passages, ngrams: Ragged) -> Units:
    """The fewest units, and of equally few the longer on the left. N-grams cover whole words."""
    keys = _keys(ngrams)
    order = np.argsort(keys, kind="stable")
    return Units(*_segment(passages, keys[order], order))


@kernel
def _keys(ngrams: Ragged) -> np.ndarray:
    keys = np.zeros(len(ngrams.offsets) - 1, np.uint64)
    for id in range(len(keys)):
        for at in range(ngrams.offsets[id], ngrams.offsets[id + 1]):
            keys[id] = mix(keys[id], ngrams.values[at])
    return keys


@kernel
def _segment(passages: Passages, keys: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, ...]:
    lengths, tokens, word_starts, _ = passages
    starts, ngrams = np.zeros_like(word_starts), np.full(tokens.shape, NO_NGRAM, np.int32)
    # From each token on: the fewest units, and the end and id of the first.
    fewest, ends, first = np.zeros((3, tokens.shape[1] + 1), np.int64)
    for row, length in enumerate(lengths):
        fewest[length] = 0
        for at in range(length - 1, -1, -1):
            fewest[at], ends[at], first[at] = 1 + fewest[at + 1], at + 1, NO_NGRAM
            key = np.uint64(0)
            for end in range(at + 1, min(length, at + LONGEST_NGRAM * word_starts[row, at]) + 1):
                key = mix(key, tokens[row, end - 1])
                if (end == length or word_starts[row, end]) and 1 + fewest[end] <= fewest[at]:
                    found = np.searchsorted(keys, key)
                    if found < len(keys) and keys[found] == key:
                        fewest[at], ends[at], first[at] = 1 + fewest[end], end, ids[found]
        at = 0
        while at < length:
            starts[row, at], ngrams[row, at] = True, first[at]
            at = ends[at]
    return starts, ngrams
