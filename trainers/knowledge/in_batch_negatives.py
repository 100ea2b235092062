"""The classes of a loss that tells an entity from those of other examples."""

from collections.abc import Callable

import numpy as np

from ..neural.batches import Batch, Groups


def rivals_of(
    batch: Batch, entities_in: Callable[[Batch], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted entities of the rows' groups, and as [row, entity] which are in each one's group.

    There is always one, so that every weight gets a gradient.
    """
    groups = batch.layout.groups or Groups(np.zeros(len(batch.layout.ids), np.int64), [batch])
    listed = [entities_in(group) for group in groups.batches]
    entities = np.unique(np.concatenate(listed))
    if not len(entities):
        entities = np.zeros(1, np.int64)
    in_group = np.stack([np.isin(entities, some) for some in listed])
    return entities, in_group[groups.of_row]


def chance_loss(is_rival: np.ndarray) -> float:
    """The summed loss of guessing evenly, from [question, entity]."""
    return float(np.log(is_rival.sum(axis=1)).sum())
