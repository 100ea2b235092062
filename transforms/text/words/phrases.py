"""Scores runs of words as phrases (Mikolov et al. 2013), and joins the phrases in text."""

import numpy as np
import pyarrow as pa

from ..kernels.arrays import Ragged, column, numbers, pc
from ..kernels.jit import bare_kernel, helper


def score_ngrams(
    ngrams: pa.Table, words: pa.Array, word_counts: np.ndarray, discount: int
) -> np.ndarray:
    """(count(ab) - discount) N / (count(a) count(b)), at the lowest-scoring cut into a and b."""
    spellings = column(ngrams, "ngram")
    ngram_counts = numbers(ngrams, "count")
    units = pa.concat_arrays([words, spellings])
    unit_counts = np.concatenate([word_counts, ngram_counts])
    space = pa.scalar(" ", spellings.type)

    def counts_of(word_lists: pa.Array) -> np.ndarray:
        return unit_counts[np.asarray(pc.index_in(pc.binary_join(word_lists, space), units))]

    ngram_words = pc.split_pattern(spellings, " ")
    lengths = np.asarray(pc.list_value_length(ngram_words))
    max_products = np.zeros(len(spellings))
    for cut in range(1, lengths.max(initial=0)):
        is_longer = lengths > cut
        longer = ngram_words.filter(is_longer)
        left_counts = counts_of(pc.list_slice(longer, 0, cut)).astype(float)
        right_counts = counts_of(pc.list_slice(longer, cut))
        max_products[is_longer] = np.maximum(max_products[is_longer], left_counts * right_counts)
    return (ngram_counts - discount) * float(word_counts.sum()) / max_products


def join_phrases(ids: np.ndarray, phrases: Ragged, phrase_ids: np.ndarray) -> np.ndarray:
    """From the left, each longest phrase becomes its id. `phrases` are sorted, word by word."""
    joined = np.empty_like(ids)
    size = _join_phrases(ids, phrases, phrase_ids, joined)
    return joined[:size]


@bare_kernel
def _join_phrases(
    ids: np.ndarray, phrases: Ragged, phrase_ids: np.ndarray, joined: np.ndarray
) -> int:
    at = size = 0
    while at < len(ids):
        best_id = ids[at]
        best_length = 1
        # The phrases from `low` to `high` start with the `length` words read so far.
        low, high = 0, len(phrase_ids)
        length = 0
        while low < high and at + length < len(ids) and ids[at + length] >= 0:
            word = np.int64(ids[at + length])
            low = _first_phrase_from(phrases, low, high, length, word)
            high = _first_phrase_from(phrases, low, high, length, word + 1)
            length += 1
            if low < high and phrases.offsets[low + 1] - phrases.offsets[low] == length:
                best_id = phrase_ids[low]
                best_length = length
                low += 1
        joined[size] = best_id
        size += 1
        at += best_length
    return size


@helper
def _first_phrase_from(phrases: Ragged, low: int, high: int, position: int, word: int) -> int:
    """The first phrase in the range whose word at `position` is not below `word`."""
    while low < high:
        middle = (low + high) // 2
        if phrases.values[phrases.offsets[middle] + position] < word:
            low = middle + 1
        else:
            high = middle
    return low
