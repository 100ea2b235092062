"""Binary search for kernels, which compiles much faster than numba's `np.searchsorted`."""

import numpy as np

from .jit import helper


@helper
def lower_bound(keys: np.ndarray, key: int | np.uint64) -> int:
    """The index of the first of the sorted keys that is not below `key`."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low
