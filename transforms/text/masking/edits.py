"""What stands in the place of the hidden tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow import tables
from ....schemas.arrow.tables import Edit
from ..kernels.arrays import Ragged, offsets_of
from ..kernels.jit import kernel
from ..kernels.random import first_above, uniform, uniforms


class Runs(NamedTuple):
    """Ranges of hidden tokens, in reading order. Each becomes one edit."""

    offsets: np.ndarray  # of each example's among them
    row: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, picked: np.ndarray, breaks: np.ndarray) -> "Runs":
        """Picked tokens that touch form one run, unless the second is among the `breaks`."""
        row, start, end = _find_runs(picked, breaks)
        return cls(offsets_of(np.bincount(row, minlength=len(picked))), row, start, end)

    def edits(
        self, kinds: np.ndarray | Edit, put: Ragged, targets: pa.Array | None = None
    ) -> pa.Array:
        """`put` has what replaces each run."""
        fields = [
            self.start.astype(np.int32),
            self.end.astype(np.int32),
            np.full(len(self.row), kinds, np.uint8),
            Ragged(put.offsets, put.values.astype(np.uint32)).as_lists(),
            pa.nulls(len(self.row), pa.int64()) if targets is None else targets,
        ]
        edits = pa.StructArray.from_arrays(fields, type=tables.EDIT)
        return pa.LargeListArray.from_arrays(self.offsets, edits)


def one_each(ids: np.ndarray) -> Ragged:
    return Ragged(np.arange(len(ids) + 1), ids)


def merged(*each: pa.Array) -> pa.Array:
    """Several lists of edits for the same examples, as one in reading order."""
    edits = pa.concat_arrays([lists.flatten() for lists in each])
    rows = np.concatenate([lists.value_parent_indices() for lists in each])
    order = np.lexsort((edits.field("token_start"), rows))
    offsets = offsets_of(np.bincount(rows, minlength=len(each[0])))
    return pa.LargeListArray.from_arrays(offsets, edits.take(order))


def mask_all(runs: Runs, mask: int) -> pa.Array:
    offsets = offsets_of(runs.end - runs.start)
    return runs.edits(Edit.MASK, Ragged(offsets, np.full(offsets[-1], mask)))


def corrupt(
    tokens: np.ndarray, runs: Runs, mask: int, frequencies: np.ndarray, seeds: np.ndarray
) -> pa.Array:
    """A run becomes masks (80%) or tokens drawn by these frequencies (10%), or it stays."""
    kinds = np.searchsorted([0.8, 0.9], uniforms(seeds, runs.row), "right")
    offsets = offsets_of(runs.end - runs.start)
    put = np.full(offsets[-1], mask, np.uint32)
    _unmask(tokens, runs, kinds, np.cumsum(frequencies), seeds, Ragged(offsets, put))
    return runs.edits(kinds, Ragged(offsets, put))


_RANDOM, _KEEP = int(Edit.RANDOM), int(Edit.KEEP)


@kernel
def _find_runs(picked: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    runs, count = np.empty((3, np.count_nonzero(picked)), np.int64), 0
    for row in range(len(picked)):
        for at in range(picked.shape[1]):
            if picked[row, at]:
                if not at or breaks[row, at] or not picked[row, at - 1]:
                    runs[0, count], runs[1, count] = row, at
                    count += 1
                runs[2, count - 1] = at + 1
    return runs[:, :count]


@kernel
def _unmask(
    tokens: np.ndarray,
    runs: Runs,
    kinds: np.ndarray,
    cumulative: np.ndarray,
    seeds: np.ndarray,
    put: Ragged,
) -> None:
    for run, row in enumerate(runs.row):
        for at in range(runs.start[run], runs.end[run]):
            place = put.offsets[run] + at - runs.start[run]
            if kinds[run] == _KEEP:
                put.values[place] = tokens[row, at]
            elif kinds[run] == _RANDOM:
                put.values[place] = first_above(cumulative, uniform(seeds, row) * cumulative[-1])
