"""fastText's character n-grams, and the buckets that they are hashed to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import inlined, kernel

FNV_OFFSET_BASIS = 2166136261
FNV_PRIME = 16777619


class NgramHasher(NamedTuple):
    min_n: int
    max_n: int
    buckets: int

    def buckets_of(self, words: Sequence[str]) -> Ragged:
        """Returns a row for each word, with the buckets of the n-grams of `<word>`."""
        marked = [f"<{word}>".encode(errors="replace") for word in words]
        texts = Ragged.of(pa.array(marked, pa.large_binary()))
        max_ngrams = len(texts.values) * max(0, self.max_n - self.min_n + 1)
        out = np.empty(max_ngrams, np.int32)
        return _hash_ngrams(texts, self.min_n, self.max_n, self.buckets, out)


class SubwordTable(NamedTuple):
    """`rows` are those of the sorted `used` buckets. The others were never trained, and are 0."""

    hasher: NgramHasher
    used: np.ndarray
    rows: np.ndarray

    def ngram_sums(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the sum of each word's n-gram vectors, and their number."""
        from scipy.sparse import csr_array

        buckets = self.hasher.buckets_of(words)
        if not len(self.used):
            return np.zeros((len(words), self.rows.shape[1]), np.float32), buckets.lengths
        rows = np.searchsorted(self.used, buckets.values).clip(max=len(self.used) - 1)
        is_trained = self.used[rows] == buckets.values
        cells = is_trained.astype(np.float32), rows, buckets.offsets
        return csr_array(cells, (len(words), len(self.used))) @ self.rows, buckets.lengths


@inlined
def _is_continuation(byte: int) -> bool:
    """Whether a byte of UTF-8 is in the middle of a character."""
    return byte & 0xC0 == 0x80


@kernel
def _hash_ngrams(texts: Ragged, min_n: int, max_n: int, buckets: int, out: np.ndarray) -> Ragged:
    """Hashes by 32-bit FNV-1a, over bytes that are sign-extended as fastText's are."""
    data = texts.values
    offsets = np.zeros(len(texts.offsets), np.int64)
    size = 0
    for row in range(len(offsets) - 1):
        word_start, word_end = texts.offsets[row], texts.offsets[row + 1]
        for start in range(word_start, word_end):
            if _is_continuation(data[start]):
                continue
            hashed = FNV_OFFSET_BASIS
            characters = 0
            for at in range(start, word_end):
                hashed = (hashed ^ np.int64(np.int8(data[at]))) * FNV_PRIME & 0xFFFFFFFF
                if at + 1 < word_end and _is_continuation(data[at + 1]):
                    continue
                characters += 1
                if characters > max_n:
                    break
                # Neither `<` nor `>` is an n-gram by itself.
                if characters >= min_n and (characters > 1 or word_start < start < word_end - 1):
                    out[size] = hashed % buckets
                    size += 1
        offsets[row + 1] = size
    return Ragged(offsets, out[:size])
