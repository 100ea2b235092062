"""Which documents are trained on, held out or dropped."""

import numpy as np

from ...schemas.tables import Split

# Shorter documents, such as queries and headings, repeat for a reason, within one split.
SHORTEST_DUPLICATE_BYTES = 100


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
    splits[sizes == 0] = Split.EMPTY
    return splits


def find_duplicates(hashes: np.ndarray, sizes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """For each document the copy that wins over it, or -1: a held-out one, else the earliest."""
    rows = np.flatnonzero(sizes)
    rows = rows[np.lexsort((-splits[rows].astype(np.int8), hashes[rows, 1], hashes[rows, 0]))]
    repeats = np.zeros(len(rows), np.bool_)
    repeats[1:] = (hashes[rows[1:]] == hashes[rows[:-1]]).all(axis=1)
    winners = rows[~repeats][np.cumsum(~repeats) - 1]
    loses = repeats & (
        (sizes[rows] >= SHORTEST_DUPLICATE_BYTES) | (splits[rows] != splits[winners])
    )
    twins = np.full(len(sizes), -1)
    twins[rows[loses]] = winners[loses]
    return twins
