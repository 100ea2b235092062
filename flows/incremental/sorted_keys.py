"""Sets of 64-bit keys that may be larger than the memory, as sorted arrays on the disk."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

RUN_KEYS = 1 << 22  # that are sorted at once


def sort_on_disk(arrays: Iterable[np.ndarray], expected_count: int, scratch: Path) -> np.ndarray:
    """The distinct keys in order, mapped from a file in `scratch`. They must be evenly spread."""
    count = expected_count // RUN_KEYS + 1
    edges = np.array([(number << 64) // count for number in range(1, count)], np.uint64)
    ranges = [scratch / f"range-{number}" for number in range(count)]
    for run in _runs(arrays):
        for path, keys in zip(ranges, np.split(run, np.searchsorted(run, edges)), strict=True):
            with path.open("ab") as file:
                file.write(keys.data)
    merged = scratch / "merged"
    with merged.open("wb") as file:
        for path in ranges:
            file.write(_distinct([np.fromfile(path, np.uint64)]).data)
            path.unlink()
    return np.memmap(merged, np.uint64, "r") if merged.stat().st_size else np.zeros(0, np.uint64)


def contains(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A mask over `keys`. Few of the sorted ones are read."""
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)


def _runs(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    pending, size = [np.zeros(0, np.uint64)], 0
    for array in arrays:
        for start in range(0, len(array), RUN_KEYS):
            pending.append(array[start : start + RUN_KEYS])
            size += len(pending[-1])
            if size >= RUN_KEYS:
                yield _distinct(pending)
                pending, size = pending[:1], 0
    yield _distinct(pending)


def _distinct(arrays: list[np.ndarray]) -> np.ndarray:
    """On random keys, `np.unique` takes many times as long."""
    keys = np.concatenate(arrays)
    keys.sort()
    return np.append(keys[:1], keys[1:][keys[1:] != keys[:-1]])
