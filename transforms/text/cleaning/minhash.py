"""MinHash (Broder 1997): two sets share a hash's minimum as often as their Jaccard similarity."""

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.jit import bare_kernel
from ..kernels.random import mix, seeds_of


def minhash_signatures(shingles: Ragged, hashes: int) -> np.ndarray:
    """Signatures as [text, hash]: the minimum of (a x + b) mod 2^32 over a text's shingles x."""
    a = seeds_of(np.arange(hashes), seed=0, stream=0).astype(np.uint32) | np.uint32(1)
    b = seeds_of(np.arange(hashes), seed=0, stream=1).astype(np.uint32)
    signatures = np.full((len(shingles.offsets) - 1, hashes), 2**32 - 1, np.uint32)
    _take_minima(shingles, a, b, signatures)
    return signatures


def band_keys(signatures: np.ndarray, bands: int) -> np.ndarray:
    """Hashes each band of rows of the signatures, as [text, band].

    Two texts of similarity s share some key with probability 1 - (1 - s^rows)^bands.
    """
    keys = np.empty((len(signatures), bands), np.uint64)
    _hash_bands(signatures, keys)
    return keys


@bare_kernel
def _hash_bands(signatures: np.ndarray, keys: np.ndarray) -> None:
    bands = keys.shape[1]
    rows = signatures.shape[1] // bands
    for text in range(len(signatures)):
        for band in range(bands):
            key = mix(band, 0)
            for value in signatures[text, band * rows : (band + 1) * rows]:
                key = mix(key, value)
            keys[text, band] = key


@bare_kernel
def _take_minima(shingles: Ragged, a: np.ndarray, b: np.ndarray, signatures: np.ndarray) -> None:
    for text in range(len(signatures)):
        minima = signatures[text]
        for shingle in shingles.values[shingles.offsets[text] : shingles.offsets[text + 1]]:
            x = np.uint32(shingle)
            for index in range(len(minima)):
                minima[index] = min(minima[index], np.uint32(np.uint32(a[index] * x) + b[index]))
