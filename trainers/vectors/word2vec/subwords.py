"""fastText's character n-grams, and the buckets that they are hashed to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....transforms.text.kernels.arrays import Ragged
from ....transforms.text.kernels.jit import kernel


class Hashing(NamedTuple):
    shortest: int
    longest: int
    buckets: int

    def of_words(self, words: Sequence[str]) -> Ragged:
        """The buckets of the n-grams of `<word>`."""
        marked = [f"<{word}>".encode(errors="replace") for word in words]
        texts = Ragged.of(pa.array(marked, pa.large_binary()))
        room = len(texts.values) * max(0, self.longest - self.shortest + 1)
        return _hash_ngrams(texts, *self, np.empty(room, np.int32))


class Subwords(NamedTuple):
    """`rows` are those of the sorted `used` buckets. The others were never trained, and are 0."""

    hashing: Hashing
    used: np.ndarray
    rows: np.ndarray

    def sums_of(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Of each word's n-grams, and their number."""
        from scipy.sparse import csr_array

        buckets = self.hashing.of_words(words)
        if not len(self.used):
            return np.zeros((len(words), self.rows.shape[1]), np.float32), buckets.lengths
        places = np.searchsorted(self.used, buckets.values).clip(max=len(self.used) - 1)
        found = (self.used[places] == buckets.values).astype(np.float32)
        picks = csr_array((found, places, buckets.offsets), (len(words), len(self.used)))
        return picks @ self.rows, buckets.lengths


@kernel
def _hash_ngrams(
    texts: Ragged, shortest: int, longest: int, buckets: int, out: np.ndarray
) -> Ragged:
    """32-bit FNV-1a, over bytes that are widened with their sign as fastText's are."""
    offsets, size, data = np.zeros(len(texts.offsets), np.int64), 0, texts.values
    for row in range(len(offsets) - 1):
        first, end = texts.offsets[row], texts.offsets[row + 1]
        for start in range(first, end):
            hashed, length = 2166136261, 0
            for at in range(start, end if data[start] & 0xC0 != 0x80 else start):
                hashed = (hashed ^ np.int64(np.int8(data[at]))) * 16777619 & 0xFFFFFFFF
                if at + 1 < end and data[at + 1] & 0xC0 == 0x80:
                    continue
                length += 1
                if length > longest:
                    break
                if length >= shortest and (length > 1 or first < start < end - 1):
                    out[size] = hashed % buckets
                    size += 1
        offsets[row + 1] = size
    return Ragged(offsets, out[:size])
