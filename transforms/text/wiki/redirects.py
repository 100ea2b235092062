"""Follows a wiki's redirects, which are known by the hashes of their titles."""

import numpy as np
import pyarrow as pa

from ..kernels.arrays import column, look_up, numbers, pc


def resolve_redirects(redirects: pa.Table) -> list[pa.Array | np.ndarray]:
    """Resolves each redirect to the end of its chain. A loop ends at one of its own titles.

    Returns the columns key, target key, target and title, sorted by key.
    """
    # If two dumps of one wiki have the same title, the later one wins.
    keys, rows_from_end = np.unique(numbers(redirects, "key")[::-1], return_index=True)
    rows = len(redirects) - 1 - rows_from_end
    next_redirect, has_next = look_up(keys, numbers(redirects, "target_key")[rows])

    # Each pass doubles the length of the jumps, and tracks the lowest redirect that they pass.
    jumps = np.where(has_next, next_redirect, np.arange(len(keys)))
    lowest_passed = np.arange(len(keys))
    for _ in range(len(keys).bit_length()):
        lowest_passed = np.minimum(lowest_passed, lowest_passed[jumps])
        jumps = jumps[jumps]
    ends_in_loop = has_next[jumps]
    last_redirects = redirects.take(rows[np.where(ends_in_loop, lowest_passed[jumps], jumps)])
    titles = column(redirects, "title").take(rows)
    return [keys, column(last_redirects, "target_key"), column(last_redirects, "target"), titles]


def targets_of(links: pa.Table, followed: pa.Table) -> tuple[pa.Array, np.ndarray]:
    """The final title of each link or redirect, and whether it was redirected to get there."""
    rows, is_redirected = look_up(numbers(followed, "key"), numbers(links, "key"))
    new_targets = column(followed, "target").take(rows[is_redirected])
    targets = pc.replace_with_mask(column(links, "target"), pa.array(is_redirected), new_targets)
    return targets, is_redirected
