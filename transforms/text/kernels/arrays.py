"""Arrow's lists and strings as the flat arrays that kernels take, without copies."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from .jit import kernel

pc: Any = pyarrow.compute  # its functions are made at import, out of a type checker's sight


class Ragged(NamedTuple):
    """Rows of different lengths: row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, array: pa.Array) -> "Ragged":
        """From large lists, or from large strings as their UTF-8 bytes."""
        if len(array) == 0:
            offsets = np.zeros(1, np.int64)
        else:
            offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        if pa.types.is_large_list(array.type):
            values = array.values.to_numpy(zero_copy_only=False)
        else:
            values = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        start, end = offsets[0], offsets[-1]
        return cls(offsets - start if start else offsets, values[start:end]).frozen()

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def frozen(self) -> "Ragged":
        """Read-only, as mapped files are. numba would compile a kernel once for each kind."""
        offsets, values = self.offsets.view(), self.values.view()
        offsets.flags.writeable = values.flags.writeable = False
        return Ragged(offsets, values)

    def where(self, wanted: np.ndarray) -> "Ragged":
        """The same rows, with only the wanted values."""
        return Ragged(offsets_of(wanted)[self.offsets], self.values[wanted])

    def as_lists(self) -> pa.Array:
        return pa.LargeListArray.from_arrays(pa.array(self.offsets), pa.array(self._used()))

    def as_strings(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self._used())]
        return pa.Array.from_buffers(pa.large_string(), len(self.offsets) - 1, buffers)

    def _used(self) -> np.ndarray:
        """Arrow would pad a file with whatever lies in the spare room, and no two would match."""
        return self.values[: self.offsets[-1]]


def column(table: pa.Table, name: str) -> pa.Array:
    chunked = table.column(name)
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()


def numbers(table: pa.Table, name: str) -> np.ndarray:
    return column(table, name).to_numpy()


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64, copy=False)


def look_up(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each is among the sorted keys, and whether it is there."""
    rows = np.searchsorted(keys, wanted)
    found = rows < len(keys)
    found[found] = keys[rows[found]] == wanted[found]
    return rows, found


def spread_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For every number in each range, in order: which range it is in, and the number."""
    sizes = np.maximum(ends - starts, 0)
    owners = np.arange(len(sizes)).repeat(sizes)
    return owners, np.arange(len(owners)) + (starts - offsets_of(sizes)[:-1])[owners]


def padded(data: np.ndarray) -> np.ndarray:
    """A copy of these bytes that a kernel can read eight at a time."""
    return np.concatenate([data, np.zeros(8, np.uint8)])


def expand(rows: Ragged, entries: Ragged, wanted: np.ndarray | None = None) -> Ragged:
    """Replaces each id in `rows` by that row of `entries`. Rows not `wanted` become empty."""
    if wanted is None:
        wanted = np.ones(len(rows.offsets) - 1, np.bool_)
    rows, entries = rows.frozen(), entries.frozen()
    offsets = _expanded_offsets(rows, entries.offsets, wanted)
    values = np.empty(offsets[-1], entries.values.dtype)
    _expand(rows, entries, wanted, values)
    return Ragged(offsets, values)


def histogram(rows: Ragged, wanted: np.ndarray, size: int) -> np.ndarray:
    """How often each id below `size` occurs in the wanted rows."""
    counts = np.zeros(size, np.int64)
    _histogram(rows.frozen(), wanted, counts)
    return counts


@kernel
def _expanded_offsets(rows: Ragged, entry_offsets: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    offsets, size = np.zeros(len(wanted) + 1, np.int64), 0
    for row in range(len(wanted)):
        if wanted[row]:
            for entry in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                size += entry_offsets[entry + 1] - entry_offsets[entry]
        offsets[row + 1] = size
    return offsets


@kernel
def _expand(rows: Ragged, entries: Ragged, wanted: np.ndarray, out: np.ndarray) -> None:
    offsets, values = entries
    size = 0
    for row in range(len(wanted)):
        if wanted[row]:
            for entry in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                at, end = offsets[entry], offsets[entry + 1]
                while at < end:  # most entries have one value: too few for a vector copy
                    out[size] = values[at]
                    at, size = at + 1, size + 1


@kernel
def _histogram(rows: Ragged, wanted: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(wanted)):
        if wanted[row]:
            for value in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                counts[value] += 1
