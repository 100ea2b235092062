"""Counter-based randomness: a row's numbers depend on the seed and the row, never on the worker."""

import numpy as np

from .arrays import read_only
from .jit import bare_kernel, helper

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 6


@helper
def mix(value: int | np.uint64, salt: int | np.uint64) -> np.uint64:
    """SplitMix64's output number `salt` from the seed `value`."""
    z = np.uint64(value) + (np.uint64(salt) + np.uint64(1)) * _GOLDEN_GAMMA
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return z ^ z >> np.uint64(31)


@helper
def uniform(seeds: np.ndarray, row: int) -> float:
    """Draws the row's next number in [0, 1), and advances `seeds[row]`."""
    seeds[row] += _GOLDEN_GAMMA
    return float((mix(seeds[row], 0) >> np.uint64(11)) * 2.0**-53)


@helper
def first_above(cumulative: np.ndarray, value: float) -> int:
    """The index of the first entry above `value`, or else of the last entry."""
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative[middle] > value:
            high = middle
        else:
            low = middle + 1
    return low


def seeds_of(rows: np.ndarray, seed: int, stream: int) -> np.ndarray:
    seeds = np.empty(len(rows), np.uint64)
    _derive_seeds(_as_indices(rows), seed, stream, seeds)
    return seeds


def uniforms(seeds: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Draws the next number of each of these rows, which may repeat."""
    draws = np.empty(len(rows))
    _draw_uniforms(seeds, _as_indices(rows), draws)
    return draws


def shuffled(rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The items at these rows of an endless stream that shuffles `range(size)` anew each epoch."""
    items = np.empty(len(rows), np.int64)
    _permute(_as_indices(rows), size, seed, items)
    return items


def _as_indices(rows: np.ndarray) -> np.ndarray:
    """Gives all rows one array type, so that each kernel is compiled once."""
    return read_only(np.ascontiguousarray(rows, np.int64))


@bare_kernel
def _derive_seeds(rows: np.ndarray, seed: int, stream: int, seeds: np.ndarray) -> None:
    stream_seed = mix(mix(seed, 0), stream)
    for index in range(len(rows)):
        seeds[index] = mix(stream_seed, rows[index])


@bare_kernel
def _draw_uniforms(seeds: np.ndarray, rows: np.ndarray, draws: np.ndarray) -> None:
    for index in range(len(rows)):
        draws[index] = uniform(seeds, rows[index])


@bare_kernel
def _permute(rows: np.ndarray, size: int, seed: int, items: np.ndarray) -> None:
    """A Feistel network permutes the next power of four. Results out of range go through again."""
    half_bits = 1
    while 1 << (2 * half_bits) < size:
        half_bits += 1
    half_mask = (1 << half_bits) - 1
    for index in range(len(rows)):
        epoch_key = mix(mix(seed, 1), rows[index] // size)
        value = rows[index] % size
        while True:
            for round_number in range(_FEISTEL_ROUNDS):
                left, right = value >> half_bits, value & half_mask
                noise = np.int64(mix(mix(epoch_key, round_number), right) >> np.uint64(1))
                value = right << half_bits | (left ^ (noise & half_mask))
            if value < size:
                break
        items[index] = value
