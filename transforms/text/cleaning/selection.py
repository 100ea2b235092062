"""Which documents are held out, and which of two copies stays."""

import numpy as np

from ....schemas.arrow.tables import Split
from ..kernels.arrays import Ragged
from ..kernels.jit import kernel

# Shorter documents, such as queries and headings, repeat for a reason, within one split.
SHORTEST_DUPLICATE_BYTES = 100

# By how firmly they are held out. A document never gives way to one further down.
_PRECEDENCE = (Split.TEST, Split.VALIDATION, Split.EVALUATION, Split.TRAIN)
_SPLIT_SHIFT, _BATCH_SHIFT = np.uint64(62), np.uint64(38)


def choose_splits(
    hashes: np.ndarray, sizes: np.ndarray, listed: np.ndarray, validation: float, test: float
) -> np.ndarray:
    """By the text's hash, so that a document keeps its split whatever else comes or goes.

    The two shares are taken from opposite ends, so that changing one leaves the other's text.
    """
    place = (hashes[:, 0] >> np.uint64(11)) / 2**53
    splits = listed.copy()
    splits[(listed == Split.TRAIN) & (place < validation)] = Split.VALIDATION
    splits[(listed == Split.TRAIN) & (place >= 1 - test)] = Split.TEST
    splits[(listed <= Split.TEST) & (sizes == 0)] = Split.EMPTY
    return splits


def competes(splits: np.ndarray) -> np.ndarray:
    return np.isin(splits, _PRECEDENCE)


def rank_documents(
    hashes: np.ndarray, sizes: np.ndarray, splits: np.ndarray, batches: np.ndarray
) -> np.ndarray:
    """From the highest bits down: the split, the batch, the hash, and whether the text is short."""
    place = np.select([splits == split for split in _PRECEDENCE], range(4)).astype(np.uint64)
    tie = hashes[:, 0] << np.uint64(26) >> np.uint64(27) << np.uint64(1)
    short = (sizes < SHORTEST_DUPLICATE_BYTES).astype(np.uint64)
    return place << _SPLIT_SHIFT | batches.astype(np.uint64) << _BATCH_SHIFT | tie | short


def pair_up(
    keys: np.ndarray, bands: np.ndarray, ranks: np.ndarray, documents: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """[pair, loser or winner] of identical documents, and then of those that may be similar.

    Of documents that share a key, each meets the best. In a band it also meets the next better,
    because the best may share no more than a boilerplate with both.
    """
    order = np.lexsort((ranks, keys))
    keys, bands, ranks, documents = keys[order], bands[order], ranks[order], documents[order]
    later = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    firsts = np.arange(len(keys))
    firsts[later] = 0
    best = np.maximum.accumulate(firsts)[later]
    # A key is 64 bits of the text's hash, and the rank has 37 more.
    same_text = (ranks[later] ^ ranks[best]) << np.uint64(26) == 0
    other_split = (ranks[later] ^ ranks[best]) >> _SPLIT_SHIFT > 0
    loses = (bands[later] == 0) & same_text & (other_split | (ranks[later] & np.uint64(1) == 0))
    # An evaluation file is never trained on, so its own repeats do not matter.
    losing = ranks[later] >> _SPLIT_SHIFT != _PRECEDENCE.index(Split.EVALUATION)
    pairs = np.stack([later, best], axis=1)
    met = pairs[(bands[later] > 0) & losing]
    neighbours = met[met[:, 0] - 1 > met[:, 1], :1] - np.array([0, 1])
    return documents[pairs[loses & losing]], documents[np.concatenate([met, neighbours])]


@kernel
def find_overlaps(shingles: Ragged, keys: np.ndarray, documents: np.ndarray) -> np.ndarray:
    """For each text, the document of its first shingle that is among the sorted keys, or -1."""
    found = np.full(len(shingles.offsets) - 1, -1, np.int64)
    for row in range(len(found) if len(keys) else 0):
        for key in shingles.values[shingles.offsets[row] : shingles.offsets[row + 1]]:
            at = 0  # hashes are spread evenly, so a key's size says about where it lies
            for _ in range(4):
                step = (float(key) - float(keys[at])) * 2.0**-64 * len(keys)
                at = min(max(at + int(step), 0), len(keys) - 1)
            while at > 0 and keys[at] > key:
                at -= 1
            while at < len(keys) - 1 and keys[at] < key:
                at += 1
            if keys[at] == key:
                found[row] = documents[at]
                break
    return found
