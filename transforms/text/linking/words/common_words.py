"""How common each word of a language is, from the lists of `wordfreq`."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.search import equal_ranges
from .atoms import Atoms

MAX_ZIPF = 9


class CommonWords(NamedTuple):
    """Words sorted by key. A Zipf value is the decimal logarithm of a word's uses in a billion."""

    keys: np.ndarray
    bins: np.ndarray
    zipf: np.ndarray

    def zipf_of(self, keys: np.ndarray) -> np.ndarray:
        """Words with a Zipf value under 3 are not listed, and get 0."""
        rows, ends = equal_ranges(self.keys, keys)
        return np.append(self.zipf, 0)[np.where(rows < ends, rows, -1)]


@cache
def common_words(language: str) -> CommonWords:
    """The result is empty for a language that `wordfreq` does not cover."""
    import wordfreq

    try:
        # Each band holds the words that are a hundredth of a Zipf unit rarer than the last band's.
        bands = wordfreq.get_frequency_list(language, "small")
    except (LookupError, ValueError):
        bands = []
    atoms = Atoms.of(pa.array([word for band in bands for word in band], pa.large_string()))
    band_sizes = np.array([len(band) for band in bands], np.int64)
    zipf = (MAX_ZIPF - np.arange(len(bands)) / 100).repeat(band_sizes)

    is_one_atom = np.diff(atoms.offsets) == 1
    word_atoms = atoms.offsets[:-1][is_one_atom]
    keys, commonest = np.unique(atoms.key[word_atoms], return_index=True)
    return CommonWords(keys, atoms.bin[word_atoms][commonest], zipf[is_one_atom][commonest])
