"""The filters of `corpus.filters`."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import Filters
from ..kernels.arrays import Ragged, pc
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import kernel
from .shingles import find_shingles

REPEATED_WORDS = 5
SPACE, LETTER, SYMBOL = range(3)


def find_faults(texts: pa.Array, filters: Filters) -> np.ndarray:
    """For each text the first reason to drop it, or 0."""
    lengths, ragged = np.asarray(pc.utf8_length(texts)), Ragged.of(texts)
    fails = {
        Split.TOO_SHORT: lengths < filters.min_length,
        Split.TOO_LONG: lengths > (filters.max_length or np.inf),
    }
    if filters.max_symbols < 1:
        kinds = character_table(ragged.values, _kind_of, np.uint8)
        fails[Split.SYMBOLS] = _symbol_shares(ragged, kinds) > filters.max_symbols
    if filters.max_repetition < 1:
        shingles = find_shingles(ragged, REPEATED_WORDS)
        fails[Split.REPETITION] = _repeated_shares(shingles) > filters.max_repetition
    return np.select([*fails.values()], [*map(int, fails)]).astype(np.uint8)


@cache
def _kind_of(character: str) -> int:
    if character.isspace():
        return SPACE
    return LETTER if unicodedata.category(character)[0] in "LMN" else SYMBOL


@kernel
def _symbol_shares(texts: Ragged, kinds: np.ndarray) -> np.ndarray:
    shares, counts = np.empty(len(texts.offsets) - 1), np.empty(3, np.int64)
    for row in range(len(shares)):
        at, counts[:] = texts.offsets[row], 0
        while at < texts.offsets[row + 1]:
            point, at = code_point_at(texts.values, at)
            counts[kinds[point]] += 1
        shares[row] = counts[SYMBOL] / max(1, counts[SYMBOL] + counts[LETTER])
    return shares


@kernel
def _repeated_shares(shingles: Ragged) -> np.ndarray:
    shares = np.empty(len(shingles.offsets) - 1)
    for row in range(len(shares)):
        ordered = np.sort(shingles.values[shingles.offsets[row] : shingles.offsets[row + 1]])
        shares[row] = (ordered[1:] == ordered[:-1]).sum() / max(1, len(ordered))
    return shares
