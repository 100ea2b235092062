"""Rows of ids, such as documents of chunks: replacing each id by its entry, and counting them."""

import numpy as np

from .arrays import Ragged, padded, read_only
from .jit import bare_kernel, load_word, store_word

_COPY_BYTES = 16


def expand(rows: Ragged, entries: Ragged, selected: np.ndarray | None = None) -> Ragged:
    """Replaces each id in `rows` by that row of `entries`. Rows not `selected` become empty."""
    if selected is None:
        selected = np.ones(len(rows.offsets) - 1, np.bool_)
    rows = rows.frozen()
    offsets = np.zeros(len(selected) + 1, np.int64)
    _expanded_offsets(rows, read_only(entries.offsets), selected, offsets)
    # The kernel copies bytes, so one compilation serves all types.
    width = entries.values.itemsize
    entry_bytes = padded(np.ascontiguousarray(entries.values).view(np.uint8), _COPY_BYTES)
    out = np.empty(offsets[-1] * width + _COPY_BYTES, np.uint8)
    _expand(rows, Ragged(entries.offsets, entry_bytes).frozen(), width, selected, out)
    return Ragged(offsets, out[:-_COPY_BYTES].view(entries.values.dtype))


def histogram(rows: Ragged, selected: np.ndarray, size: int) -> np.ndarray:
    """How often each id below `size` occurs in the selected rows."""
    counts = np.zeros(size, np.int64)
    _histogram(rows.frozen(), selected, counts)
    return counts


@bare_kernel
def _expanded_offsets(
    rows: Ragged, entry_offsets: np.ndarray, selected: np.ndarray, offsets: np.ndarray
) -> None:
    size = 0
    for row in range(len(selected)):
        if selected[row]:
            for entry in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                size += entry_offsets[entry + 1] - entry_offsets[entry]
        offsets[row + 1] = size


@bare_kernel
def _expand(
    rows: Ragged, entries: Ragged, width: int, selected: np.ndarray, out: np.ndarray
) -> None:
    """Nearly every entry takes one copy, so the loop's end is predicted. The next overwrites it."""
    offsets, data = entries
    size = 0
    for row in range(len(selected)):
        if selected[row]:
            for entry in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                start = offsets[entry] * width
                length = offsets[entry + 1] * width - start
                at = 0
                while at < length:
                    store_word(out, size + at, load_word(data, start + at))
                    store_word(out, size + at + 8, load_word(data, start + at + 8))
                    at += _COPY_BYTES
                size += length


@bare_kernel
def _histogram(rows: Ragged, selected: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(selected)):
        if selected[row]:
            for value in rows.values[rows.offsets[row] : rows.offsets[row + 1]]:
                counts[value] += 1
