"""ERNIE-Gram's comprehensive input: after the text, one query for each token of a masked unit."""

import numpy as np

from ..neural.batches import Batch, Layout


def with_queries(batch: Batch) -> tuple[Layout, np.ndarray]:
    """The layout with the queries appended, and the slot of each target's query.

    A query has its unit's position and mask token. It sees the text and itself, and nothing else
    sees it, so no prediction can tell how long a unit is.
    """
    text, targets, _ = batch
    rows, text_width = text.ids.shape
    query_counts = np.bincount(targets.row, minlength=rows)
    first_targets = query_counts.cumsum() - query_counts
    index_in_row = np.arange(len(targets.row)) - first_targets[targets.row]
    query_slots = text.lengths[targets.row] + index_in_row
    lengths = text.lengths + query_counts
    width = max(lengths.max(), text_width)

    ids = np.pad(text.ids, ((0, 0), (0, width - text_width)))
    ids[targets.row, query_slots] = text.ids[targets.row, targets.slot]
    is_text = np.arange(width) < text.lengths[:, None]
    positions = np.where(is_text, np.arange(width), 0)
    positions[targets.row, query_slots] = targets.slot
    return Layout(ids, lengths, positions, is_private=~is_text), query_slots
