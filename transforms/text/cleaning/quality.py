"""The quality filters of `corpus.filters`."""

import secrets
import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import Filters
from ..kernels.arrays import Ragged, pc
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import bare_kernel
from ..kernels.random import mix
from .shingles import find_shingles

REPEATED_WORDS = 5  # Repetition is measured on runs of this many words.
SPACE, LETTER, SYMBOL = CLASSES = range(3)


def drop_reasons(texts: pa.Array, filters: Filters) -> np.ndarray:
    """For each text, the first reason to drop it as a `Split`, or 0."""
    lengths = np.asarray(pc.utf8_length(texts))
    utf8 = Ragged.of(texts)
    failures = {
        Split.TOO_SHORT: lengths < filters.min_length,
        Split.TOO_LONG: lengths > (filters.max_length or np.inf),
    }
    if filters.max_symbols < 1:
        failures[Split.SYMBOLS] = _symbol_shares(utf8) > filters.max_symbols
    if filters.max_repetition < 1:
        failures[Split.REPETITION] = _repeated_shares(utf8) > filters.max_repetition
    reasons = [int(reason) for reason in failures]
    return np.select(list(failures.values()), reasons).astype(np.uint8)


def _symbol_shares(texts: Ragged) -> np.ndarray:
    """The share of symbols among each text's characters other than white space."""
    counts = np.zeros((len(texts.offsets) - 1, len(CLASSES)), np.int64)
    _count_classes(texts, character_table(texts.values, _class_of, np.uint8), counts)
    return counts[:, SYMBOL] / np.maximum(1, counts[:, SYMBOL] + counts[:, LETTER])


def _repeated_shares(texts: Ragged) -> np.ndarray:
    """The share of each text's shingles that repeat an earlier one."""
    shingles = find_shingles(texts, REPEATED_WORDS)
    lengths = shingles.lengths
    table = np.full(4 * lengths.max(initial=1), -1, np.int64)
    repeats = np.zeros(len(lengths), np.int64)
    # The counts do not depend on the salt, which keeps a text from being crafted to collide.
    _count_repeats(shingles, np.uint64(secrets.randbits(64)), table, repeats)
    return repeats / np.maximum(1, lengths)


@cache
def _class_of(character: str) -> int:
    if character.isspace():
        return SPACE
    return LETTER if unicodedata.category(character)[0] in "LMN" else SYMBOL


@bare_kernel
def _count_classes(texts: Ragged, classes: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(counts)):
        at, end = texts.offsets[row], texts.offsets[row + 1]
        while at < end:
            point, at = code_point_at(texts.values, at)
            counts[row, classes[point]] += 1


@bare_kernel
def _count_repeats(
    shingles: Ragged, salt: np.uint64, table: np.ndarray, repeats: np.ndarray
) -> None:
    """`table` is a hash set of shingle indices. A slot from an earlier text counts as free."""
    offsets, hashes = shingles
    for row in range(len(repeats)):
        start, end = offsets[row], offsets[row + 1]
        slot_mask = 1
        while slot_mask < 2 * (end - start):
            slot_mask = 2 * slot_mask + 1
        for at in range(start, end):
            slot = np.int64(mix(hashes[at], salt)) & slot_mask
            while table[slot] >= start and hashes[table[slot]] != hashes[at]:
                slot = (slot + 1) & slot_mask
            if table[slot] >= start:
                repeats[row] += 1
            table[slot] = at
