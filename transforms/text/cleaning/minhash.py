"""MinHash (Broder 1997): two sets share a hash's minimum as often as their Jaccard similarity."""

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import kernel
from ..kernels.random import mix, seeds_of


def sign(shingles: Ragged, hashes: int) -> np.ndarray:
    """[text, hash]: the least of a x + b mod 2^32 over the text's shingles x, for fixed a and b."""
    a, b = (seeds_of(np.arange(hashes), 0, stream).astype(np.uint32) for stream in (0, 1))
    signatures = np.full((len(shingles.offsets) - 1, hashes), 2**32 - 1, np.uint32)
    _sign(shingles, a | np.uint32(1), b, signatures)
    return signatures


@kernel
def band_keys(signatures: np.ndarray, bands: int) -> np.ndarray:
    """[text, band]. Texts of similarity s meet in some band with chance 1 - (1 - s^rows)^bands."""
    keys, rows = np.empty((len(signatures), bands), np.uint64), signatures.shape[1] // bands
    for text in range(len(signatures)):
        for band in range(bands):
            key = mix(band, 0)
            for value in signatures[text, band * rows : (band + 1) * rows]:
                key = mix(key, value)
            keys[text, band] = key
    return keys


@kernel
def _sign(shingles: Ragged, a: np.ndarray, b: np.ndarray, signatures: np.ndarray) -> None:
    for text in range(len(signatures)):
        least = signatures[text]
        for shingle in shingles.values[shingles.offsets[text] : shingles.offsets[text + 1]]:
            x = np.uint32(shingle)
            for number in range(len(least)):
                least[number] = min(least[number], np.uint32(np.uint32(a[number] * x) + b[number]))
