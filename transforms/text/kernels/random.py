"""Randomness by index: what a row gets depends on the seed and the row, never on who asks."""

import numpy as np

from .jit import inlined, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def mix(value: int | np.uint64, salt: int | np.uint64) -> np.uint64:
    """SplitMix64's output number `salt` from the seed `value`."""
    z = np.uint64(value) + (np.uint64(salt) + np.uint64(1)) * _GOLDEN
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@inlined
def uniform(seeds: np.ndarray, row: int) -> float:
    """The row's next number in [0, 1). It advances `seeds[row]`."""
    seeds[row] += _GOLDEN
    return float((mix(seeds[row], 0) >> np.uint64(11)) * 2.0**-53)


@kernel
def seeds_of(rows: np.ndarray, seed: int, stream: int) -> np.ndarray:
    seeds = np.empty(len(rows), np.uint64)
    for at in range(len(rows)):
        seeds[at] = mix(mix(mix(seed, 0), stream), rows[at])
    return seeds


@kernel
def shuffled(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """What stands at these rows of an endless stream that shuffles `range(size)` anew each pass.

    A Feistel network permutes the next power of four, and results out of range go through again.
    """
    half = 1
    while 1 << 2 * half < size:
        half += 1
    out, low = np.empty(len(rows), np.int64), (1 << half) - 1
    for at in range(len(rows)):
        key, value = mix(mix(seed, 1), rows[at] // size), rows[at] % size
        while True:
            for turn in range(6):
                noise = np.int64(mix(mix(key, turn), value & low) >> np.uint64(1)) & low
                value = (value & low) << half | (value >> half ^ noise)
            if value < size:
                break
        out[at] = value
    return out


@kernel
def uniforms(seeds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The next number of each of these rows, which may repeat."""
    drawn = np.empty(len(rows))
    for at in range(len(rows)):
        drawn[at] = uniform(seeds, rows[at])
    return drawn


@inlined
def first_above(rising: np.ndarray, value: float) -> int:
    low, high = 0, len(rising) - 1
    while low < high:
        middle = (low + high) // 2
        if rising[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low
