"""Follows a wiki's redirects, which are known by the hashes of their titles."""

import numpy as np
import pyarrow as pa

from ..kernels.arrays import column, look_up, numbers, pc


def follow(redirects: pa.Table) -> list[pa.Array | np.ndarray]:
    """Sorted by key, each with the end of its chain. A loop ends at one of its own titles."""
    # Of two dumps of one wiki, the later says where a title leads.
    keys, from_end = np.unique(numbers(redirects, "key")[::-1], return_index=True)
    rows = len(redirects) - 1 - from_end
    following, goes_on = look_up(keys, numbers(redirects, "target_key")[rows])
    steps = np.where(goes_on, following, np.arange(len(keys)))
    lowest = np.arange(len(keys))  # on the way from each redirect
    for _ in range(len(keys).bit_length()):
        lowest, steps = np.minimum(lowest, lowest[steps]), steps[steps]
    ends = redirects.take(rows[np.where(goes_on[steps], lowest[steps], steps)])
    titles = column(redirects, "title").take(rows)
    return [keys, column(ends, "target_key"), column(ends, "target"), titles]


def targets_of(links: pa.Table, followed: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The title that each link or redirect leads to in the end, and whether it was redirected."""
    rows, redirected = look_up(numbers(followed, "key"), numbers(links, "key"))
    targets = column(followed, "target").take(rows[redirected])
    return pc.replace_with_mask(column(links, "target"), pa.array(redirected), targets), redirected
