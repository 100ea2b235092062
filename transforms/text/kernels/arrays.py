"""Arrow's lists and strings as the flat arrays that kernels take, without copies."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

pc: Any = pyarrow.compute  # A type checker cannot see its functions, which are made at import.


class Ragged(NamedTuple):
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, array: pa.Array) -> "Ragged":
        """Views large lists, or large strings as their UTF-8 bytes."""
        if len(array) == 0:
            offsets = np.zeros(1, np.int64)
        else:
            offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        if pa.types.is_large_list(array.type):
            values = array.values.to_numpy(zero_copy_only=False)
        else:
            values = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        start, end = offsets[0], offsets[-1]
        if start:
            offsets = offsets - start
        return cls(offsets, values[start:end]).frozen()

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def frozen(self) -> "Ragged":
        return Ragged(read_only(self.offsets), read_only(self.values))

    def followed_by(self, other: "Ragged") -> "Ragged":
        offsets = np.append(self.offsets, other.offsets[1:] + self.offsets[-1])
        return Ragged(offsets, np.append(self._used(), other._used()))

    def where(self, keep: np.ndarray) -> "Ragged":
        """The same rows, with only the values that `keep` flags."""
        return Ragged(offsets_of(keep)[self.offsets], self.values[keep])

    def as_lists(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(pa.array(self.offsets), pa.array(self._used()))

    def as_strings(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self._used())]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def _used(self) -> np.ndarray:
        """Arrow would pad a file with whatever lies past the last row, and no two would match."""
        return self.values[: self.offsets[-1]]


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view, as of a mapped file. numba compiles a kernel anew for a writable array."""
    view = array.view()
    view.flags.writeable = False
    return view


def column(table: pa.Table, name: str) -> pa.Array:
    chunked = table.column(name)
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def numbers(table: pa.Table, name: str) -> np.ndarray:
    return column(table, name).to_numpy()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    offsets[1:] = lengths
    return np.cumsum(offsets, out=offsets)


def look_up(keys: np.ndarray, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index of each query among the sorted keys, and whether it is there."""
    indices = np.searchsorted(keys, queries)
    in_range = indices < len(keys)
    is_present = np.zeros(indices.shape, np.bool_)
    is_present[in_range] = keys[indices[in_range]] == queries[in_range]
    return indices, is_present


def find_groups(items: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For items that are numbered through groups of these sizes: the group, and the index in it."""
    offsets = offsets_of(counts)
    groups = np.searchsorted(offsets, items, "right") - 1
    return groups, items - offsets[groups]


def spread_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lists every number in each range, in order. Returns the range's index, and the number."""
    sizes = np.maximum(ends - starts, 0)
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (starts - offsets_of(sizes)[:-1])[owners]


def padded(data: np.ndarray, padding: int = 8) -> np.ndarray:
    """A copy of these bytes that a kernel can read eight at a time."""
    return np.concatenate([data, np.zeros(padding, np.uint8)])
