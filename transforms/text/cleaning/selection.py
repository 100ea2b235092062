"""Decides which documents are held out, and which of two duplicates is kept."""

import numpy as np

from ....schemas.arrow.tables import Split
from ..kernels.arrays import Ragged
from ..kernels.jit import bare_kernel

# Shorter documents, such as queries and headings, repeat for a reason, within one split.
MIN_DUPLICATE_BYTES = 100

# A document is never dropped for a duplicate in a split further down this list.
_PRECEDENCE = (Split.TEST, Split.VALIDATION, Split.EVALUATION, Split.TRAIN)

# Of duplicates, the one with the lowest rank is kept. From its highest bits down, a rank has 2 bits
# for the split's precedence, 24 for the batch, 37 of the text's hash, and 1 for a short text.
_SPLIT_SHIFT = np.uint64(62)
_BATCH_SHIFT = np.uint64(38)
_TEXT_BITS = np.uint64((1 << 38) - 1)
_SHORT_BIT = np.uint64(1)


def choose_splits(
    hashes: np.ndarray, sizes: np.ndarray, listed: np.ndarray, validation: float, test: float
) -> np.ndarray:
    """Splits by the text's hash, so that a document keeps its split whatever else comes or goes.

    The two shares are taken from opposite ends, so that changing one leaves the other's text.
    """
    draws = (hashes[:, 0] >> np.uint64(11)) / 2**53
    splits = listed.copy()
    splits[(listed == Split.TRAIN) & (draws < validation)] = Split.VALIDATION
    splits[(listed == Split.TRAIN) & (draws >= 1 - test)] = Split.TEST
    splits[(listed <= Split.TEST) & (sizes == 0)] = Split.EMPTY
    return splits


def is_deduplicated(splits: np.ndarray) -> np.ndarray:
    """Whether each document takes part in deduplication."""
    return np.isin(splits, _PRECEDENCE)


def rank_documents(
    hashes: np.ndarray, sizes: np.ndarray, splits: np.ndarray, batches: np.ndarray
) -> np.ndarray:
    in_split = [splits == split for split in _PRECEDENCE]
    precedence = np.select(in_split, range(len(_PRECEDENCE))).astype(np.uint64)
    tie_breaker = hashes[:, 0] & _TEXT_BITS & ~_SHORT_BIT
    is_short = (sizes < MIN_DUPLICATE_BYTES).astype(np.uint64)
    batch = batches.astype(np.uint64)
    return precedence << _SPLIT_SHIFT | batch << _BATCH_SHIFT | tie_breaker | is_short


def duplicate_pairs(
    keys: np.ndarray, bands: np.ndarray, ranks: np.ndarray, documents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the exact duplicates and the candidate near-duplicates, as [pair, loser or winner].

    The keys of band 0 are hashes of whole texts, and the others are MinHash bands. Of documents
    that share a key, each is paired with the best. In a MinHash band it is also paired with the
    next better one, because the best may share no more than boilerplate with both.
    """
    order = np.lexsort((ranks, keys))
    keys, bands, ranks, documents = (array[order] for array in (keys, bands, ranks, documents))
    losers = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    group_starts = np.arange(len(keys))
    group_starts[losers] = 0
    winners = np.maximum.accumulate(group_starts)[losers]
    pairs = np.stack([losers, winners], axis=1)
    # An evaluation file is never trained on, so its own repeats do not matter.
    may_drop = ranks[losers] >> _SPLIT_SHIFT != _PRECEDENCE.index(Split.EVALUATION)

    # A key is 64 bits of the text's hash, and the rank has 37 more.
    differences = ranks[losers] ^ ranks[winners]
    is_same_text = (bands[losers] == 0) & (differences & _TEXT_BITS == 0)
    is_other_split = differences >> _SPLIT_SHIFT > 0
    is_long = ranks[losers] & _SHORT_BIT == 0
    exact = pairs[may_drop & is_same_text & (is_other_split | is_long)]

    with_best = pairs[may_drop & (bands[losers] > 0)]
    third_or_later = with_best[with_best[:, 0] - 1 > with_best[:, 1], 0]
    with_next_better = np.stack([third_or_later, third_or_later - 1], axis=1)
    return documents[exact], documents[np.concatenate([with_best, with_next_better])]


def find_overlaps(shingles: Ragged, keys: np.ndarray, documents: np.ndarray) -> np.ndarray:
    """For each text, the document of its first shingle that is among the sorted keys, or -1."""
    matches = np.full(len(shingles.offsets) - 1, -1, np.int64)
    if len(keys):
        _match_shingles(shingles, keys, documents, matches)
    return matches


@bare_kernel
def _match_shingles(
    shingles: Ragged, keys: np.ndarray, documents: np.ndarray, matches: np.ndarray
) -> None:
    for row in range(len(matches)):
        for key in shingles.values[shingles.offsets[row] : shingles.offsets[row + 1]]:
            # Hashes are spread evenly, so an interpolation search lands close in a few steps.
            at = 0
            for _ in range(4):
                step = (float(key) - float(keys[at])) * 2.0**-64 * len(keys)
                at = min(max(at + int(step), 0), len(keys) - 1)
            while at > 0 and keys[at] > key:
                at -= 1
            while at < len(keys) - 1 and keys[at] < key:
                at += 1
            if keys[at] == key:
                matches[row] = documents[at]
                break
