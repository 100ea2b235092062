"""ERNIE-Gram's comprehensive input: after the text, one query for each token of a masked unit."""

import numpy as np

from ..neural.batches import Batch, Layout


def with_queries(batch: Batch) -> tuple[Layout, np.ndarray]:
    """The longer layout, and the slot of each target's query.

    A query has its unit's position and mask. It sees the text and itself, and nothing else sees
    it, so no prediction can tell how long a unit is.
    """
    (ids, lengths, *_), hidden = batch.layout, batch.targets
    counts = np.bincount(hidden.row, minlength=len(ids))
    slots = (
        lengths[hidden.row] + np.arange(len(hidden.row)) - (counts.cumsum() - counts)[hidden.row]
    )
    width = max((lengths + counts).max(), ids.shape[1])

    longer = np.pad(ids, ((0, 0), (0, width - ids.shape[1])))
    longer[hidden.row, slots] = ids[hidden.row, hidden.slot]
    in_text = np.arange(width) < lengths[:, None]
    positions = np.arange(width) * in_text
    positions[hidden.row, slots] = hidden.slot
    visible = in_text[:, None] | np.eye(width, dtype=np.bool_)
    return Layout(longer, lengths + counts, positions, visible=visible), slots
