"""Builds the edits that say what replaces the masked tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow import tables
from ....schemas.arrow.tables import EditKind
from ..kernels.arrays import Ragged, offsets_of
from ..kernels.jit import bare_kernel
from ..kernels.random import first_above, uniform, uniforms

# A uniform draw below the first of these gives MASK, below the second RANDOM, and else KEEP.
_CORRUPTION_THRESHOLDS = (0.8, 0.9)
_RANDOM = int(EditKind.RANDOM)
_KEEP = int(EditKind.KEEP)


class MaskedRuns(NamedTuple):
    """Ranges of masked tokens, in reading order. Each becomes one edit."""

    offsets: np.ndarray  # Example i has the runs from `offsets[i]` to the next.
    row: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @classmethod
    def of(cls, picked: np.ndarray, breaks: np.ndarray) -> "MaskedRuns":
        """Picked tokens that touch form one run, unless `breaks` flags the second."""
        rows, starts, ends = np.empty((3, np.count_nonzero(picked)), np.int64)
        count = _find_runs(picked, breaks, rows, starts, ends)
        offsets = offsets_of(np.bincount(rows[:count], minlength=len(picked)))
        return cls(offsets, rows[:count], starts[:count], ends[:count])

    def edits(
        self, kinds: np.ndarray | EditKind, replacements: Ragged, targets: pa.Array | None = None
    ) -> pa.Array:
        """Returns a list of edits for each example. The arguments have one entry for each run."""
        fields = [
            self.start.astype(np.int32),
            self.end.astype(np.int32),
            np.full(len(self.row), kinds, np.uint8),
            Ragged(replacements.offsets, replacements.values.astype(np.uint32)).as_lists(),
            pa.nulls(len(self.row), pa.int64()) if targets is None else targets,
        ]
        edits = pa.StructArray.from_arrays(fields, type=tables.EDIT)
        return pa.LargeListArray.from_arrays(self.offsets, edits)


def one_token_each(ids: np.ndarray) -> Ragged:
    return Ragged(np.arange(len(ids) + 1), ids)


def merge_edits(*edit_lists: pa.Array) -> pa.Array:
    """Merges several lists of edits for the same examples into reading order."""
    edits = pa.concat_arrays([lists.flatten() for lists in edit_lists])
    rows = np.concatenate([lists.value_parent_indices() for lists in edit_lists])
    order = np.lexsort((edits.field("token_start"), rows))
    offsets = offsets_of(np.bincount(rows, minlength=len(edit_lists[0])))
    return pa.LargeListArray.from_arrays(offsets, edits.take(order))


def mask_all(runs: MaskedRuns, mask_id: int) -> pa.Array:
    offsets = offsets_of(runs.end - runs.start)
    return runs.edits(EditKind.MASK, Ragged(offsets, np.full(offsets[-1], mask_id)))


def corrupt(
    tokens: np.ndarray, runs: MaskedRuns, mask_id: int, frequencies: np.ndarray, seeds: np.ndarray
) -> pa.Array:
    """A run becomes masks (80%) or tokens drawn by these frequencies (10%), or it stays (10%)."""
    kinds = np.searchsorted(_CORRUPTION_THRESHOLDS, uniforms(seeds, runs.row), "right")
    offsets = offsets_of(runs.end - runs.start)
    replacements = Ragged(offsets, np.full(offsets[-1], mask_id, np.uint32))
    _fill_unmasked(tokens, runs, kinds, np.cumsum(frequencies), seeds, replacements)
    return runs.edits(kinds, replacements)


@bare_kernel
def _find_runs(
    picked: np.ndarray, breaks: np.ndarray, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> int:
    count = 0
    for row in range(len(picked)):
        for at in range(picked.shape[1]):
            if picked[row, at]:
                if at == 0 or breaks[row, at] or not picked[row, at - 1]:
                    rows[count] = row
                    starts[count] = at
                    count += 1
                ends[count - 1] = at + 1
    return count


@bare_kernel
def _fill_unmasked(
    tokens: np.ndarray,
    runs: MaskedRuns,
    kinds: np.ndarray,
    cumulative_counts: np.ndarray,
    seeds: np.ndarray,
    replacements: Ragged,
) -> None:
    for run in range(len(runs.row)):
        row = runs.row[run]
        for at in range(runs.start[run], runs.end[run]):
            index = replacements.offsets[run] + at - runs.start[run]
            if kinds[run] == _KEEP:
                replacements.values[index] = tokens[row, at]
            elif kinds[run] == _RANDOM:
                draw = uniform(seeds, row) * cumulative_counts[-1]
                replacements.values[index] = first_above(cumulative_counts, draw)
