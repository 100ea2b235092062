"""Puts several short texts into one row, where none sees another, so that little is padding."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .batches import Layout
from .devices import to_device


class Packing(NamedTuple):
    layout: Layout
    sources: np.ndarray  # [text, slot]: where the packed rows have it, counted through all rows

    @classmethod
    def of(cls, texts: Layout) -> "Packing":
        """`texts` has a text in each row. The packed rows are as long as those."""
        width = texts.ids.shape[1]
        starts = _first_slots(texts.lengths.tolist(), width)
        sources = np.zeros_like(texts.ids)
        text, slot = np.nonzero(texts.real)
        sources[text, slot] = starts[text] + slot

        def packed(values: np.ndarray, padding: int) -> np.ndarray:
            rows = np.full((sources.max() // width + 1, width), padding)
            rows.flat[sources[text, slot]] = values
            return rows

        owners = packed(text, padding=-1)
        layout = Layout(
            ids=packed(texts.ids[text, slot], padding=0),
            lengths=(owners >= 0).sum(axis=1),
            positions=packed(slot, padding=0),
            visible=owners[:, :, None] == owners[:, None],
        )
        return cls(layout, sources)

    def unpack(self, states: Tensor) -> Tensor:
        """From [row, slot, width] to [text, slot, width]. Those of padding mean nothing."""
        sources = to_device(self.sources.ravel(), states.device)
        return states.flatten(0, 1).index_select(0, sources).unflatten(0, self.sources.shape)


def _first_slots(lengths: list[int], width: int) -> np.ndarray:
    """A row takes the longest text that fits, until none does."""
    starts = np.zeros(len(lengths), np.int64)
    waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
    slot = 0
    while waiting:
        room = width - slot % width
        if fitting := bisect_right(waiting, room, key=lengths.__getitem__):
            text = waiting.pop(fitting - 1)
            starts[text] = slot
            slot += lengths[text]
        else:
            slot += room
    return starts
