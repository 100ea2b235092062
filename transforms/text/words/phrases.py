"""Which runs of words are phrases (Mikolov et al. 2013), and text with those joined."""

import numpy as np
import pyarrow as pa

from ..kernels.arrays import Ragged, column, numbers, pc
from ..kernels.jit import kernel


def score_ngrams(ngrams: pa.Table, words: pa.Array, counts: np.ndarray, least: int) -> np.ndarray:
    """(count(ab) - least) N / (count(a) count(b)), at the cut into a and b that is lowest."""
    names, own = column(ngrams, "ngram"), numbers(ngrams, "count")
    units, unit_counts = pa.concat_arrays([words, names]), np.concatenate([counts, own])
    split = pc.split_pattern(names, " ")
    lengths, products = np.asarray(pc.list_value_length(split)), np.zeros(len(names))
    for cut in range(1, lengths.max(initial=0)):
        longer, space = split.filter(lengths > cut), pa.scalar(" ", names.type)
        halves = (pc.list_slice(longer, 0, cut), pc.list_slice(longer, cut))
        a, b = (np.asarray(pc.index_in(pc.binary_join(half, space), units)) for half in halves)
        product = unit_counts[a].astype(float) * unit_counts[b]
        products[lengths > cut] = np.maximum(products[lengths > cut], product)
    return (own - least) * float(counts.sum()) / products


@kernel
def join_phrases(ids: np.ndarray, phrases: Ragged, meanings: np.ndarray) -> np.ndarray:
    """From the left, each longest phrase becomes its id. `phrases` are sorted, word by word."""
    out, size, at = np.empty_like(ids), 0, 0
    while at < len(ids):
        low, high, length, longest, found = 0, len(meanings), 0, 1, ids[at]
        while low < high and at + length < len(ids) and ids[at + length] >= 0:
            low = _first_from(phrases, low, high, length, ids[at + length])
            high = _first_from(phrases, low, high, length, ids[at + length] + 1)
            length += 1
            if low < high and phrases.offsets[low + 1] - phrases.offsets[low] == length:
                longest, found = length, meanings[low]
                low += 1
        out[size] = found
        size, at = size + 1, at + longest
    return out[:size]


@kernel
def _first_from(phrases: Ragged, low: int, high: int, place: int, word: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if phrases.values[phrases.offsets[middle] + place] < word:
            low = middle + 1
        else:
            high = middle
    return low
