"""How common each word of a language is, from the lists of `wordfreq`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.arrays import look_up
from .atoms import Atoms


class CommonWords(NamedTuple):
    """Sorted by key. A Zipf value is the decimal logarithm of a word's uses in a billion."""

    keys: np.ndarray
    bins: np.ndarray
    zipf: np.ndarray

    def zipf_of(self, keys: np.ndarray) -> np.ndarray:
        """0 for a word of under 3, which is not listed."""
        rows, found = look_up(self.keys, keys)
        return np.append(self.zipf, 0)[np.where(found, rows, -1)]


@cache
def common_words(language: str) -> CommonWords:
    """None are known of a language that has no list."""
    import wordfreq

    try:
        bands = wordfreq.get_frequency_list(language, "small")
    except (LookupError, ValueError):
        bands = []
    atoms = Atoms.of(pa.array([word for band in bands for word in band], pa.large_string()))
    zipf = (9 - np.arange(len(bands)) / 100).repeat([len(band) for band in bands] or 0)
    whole = np.diff(atoms.offsets) == 1
    firsts = atoms.offsets[:-1][whole]
    keys, commonest = np.unique(atoms.key[firsts], return_index=True)
    return CommonWords(keys, atoms.bin[firsts][commonest], zipf[whole][commonest])
