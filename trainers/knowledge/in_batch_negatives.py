"""The classes of a loss that tells an entity from those of other examples."""

from collections.abc import Callable

import numpy as np

from ..neural.batches import Batch, Groups


def in_batch_classes(
    batch: Batch, entities_in: Callable[[Batch], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted entities of the rows' groups, and which are in each row's own group.

    The second is [row, entity]. There is always one entity, so that every weight gets a gradient.
    """
    groups = batch.layout.groups or Groups(np.zeros(len(batch.layout.ids), np.int64), [batch])
    by_group = [entities_in(group) for group in groups.batches]
    entities = np.unique(np.concatenate(by_group))
    if not len(entities):
        entities = np.zeros(1, np.int64)
    in_group = np.stack([np.isin(entities, group_entities) for group_entities in by_group])
    return entities, in_group[groups.group_of_row]


def uniform_loss(is_class: np.ndarray) -> float:
    """Returns the summed loss of a uniform guess. `is_class` is [example, entity]."""
    return float(np.log(is_class.sum(axis=1)).sum())
