"""The layers get a batch's tokens end to end, as [token, width], and so compute no padding.

Only attention needs to know the texts. It takes those of similar length together, each in a row of
its own, so no mask has to keep them apart. All indices are worked out on the CPU, in time linear in
the number of tokens, and nothing waits for a GPU.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..batches import Layout
from ..devices import to_device

LENGTH_RATIO = 0.7  # of the shortest text of a group to its longest
# A further group must save this many pairs of tokens, to pay for its calls.
MIN_SAVING_ON_CPU = 1 << 15
MIN_SAVING_ON_GPU = 1 << 21


class Packing(NamedTuple):
    """Where some tokens lie in a padded array."""

    shape: tuple[int, ...]  # of that array, without its last axis
    places: Tensor | None  # [token], into the flattened array. None if they fill it in order

    @classmethod
    def of(cls, is_token: np.ndarray, device: torch.device) -> "Packing":
        return cls.at(np.flatnonzero(is_token), is_token.shape, device)

    @classmethod
    def at(cls, places: np.ndarray, shape: tuple[int, ...], device: torch.device) -> "Packing":
        fills_in_order = len(places) == math.prod(shape) and (np.diff(places) > 0).all()
        return cls(shape, None if fills_in_order else to_device(places, device))

    def pack(self, padded: Tensor) -> Tensor:
        tokens = padded.flatten(0, len(self.shape) - 1)
        return tokens if self.places is None else tokens.index_select(0, self.places)

    def pad(self, tokens: Tensor) -> Tensor:
        """The padding is zeros."""
        if self.places is not None:
            zeros = tokens.new_zeros(math.prod(self.shape), tokens.shape[1])
            tokens = zeros.index_copy_(0, self.places, tokens)
        return tokens.unflatten(0, self.shape)


class Texts(NamedTuple):
    """A batch's texts in reading order, and the groups in which they attend."""

    rows: np.ndarray  # [text]
    lengths: np.ndarray  # [text]
    groups: list[np.ndarray]  # the texts of each

    @classmethod
    def of(cls, layout: Layout, device: torch.device) -> "Texts":
        is_first = np.zeros(layout.ids.shape, np.bool_)
        is_first[:, 0] = True
        if layout.positions is not None:
            is_first |= layout.positions == 0
        real = layout.real
        lengths = np.diff(np.flatnonzero(is_first[real]), append=layout.lengths.sum())
        min_saving = MIN_SAVING_ON_CPU if device.type == "cpu" else MIN_SAVING_ON_GPU
        return cls((is_first & real).nonzero()[0], lengths, _similar_lengths(lengths, min_saving))

    @classmethod
    def whole_rows(cls, layout: Layout) -> "Texts":
        """Each row is one text, and all attend together."""
        rows = np.arange(len(layout.ids))
        return cls(rows, layout.lengths, [rows])

    @property
    def text_of_token(self) -> np.ndarray:
        return np.arange(len(self.lengths)).repeat(self.lengths)

    @property
    def slot_of_token(self) -> np.ndarray:
        return ranks(self.text_of_token)


class TextGrids(NamedTuple):
    """Some tokens of each text, padded to [text, slot] within each group."""

    shapes: list[tuple[int, int]]
    places: np.ndarray  # [token], into the flattened grids, which lie end to end
    packing: Packing

    @classmethod
    def of(
        cls,
        texts: Texts,
        owners: np.ndarray,
        slots: np.ndarray,
        sizes: np.ndarray,
        device: torch.device,
    ) -> "TextGrids":
        """A token goes to its slot in the row of its owner. Each text needs its size in slots."""
        shapes = [(len(group), max(1, int(sizes[group].max()))) for group in texts.groups]
        row_starts = np.zeros(len(sizes), np.int64)
        end = 0
        for group, (count, width) in zip(texts.groups, shapes, strict=True):
            row_starts[group] = end + width * np.arange(count)
            end += count * width
        places = row_starts[owners] + slots
        return cls(shapes, places, Packing.at(places, (end,), device))

    def pad(self, tokens: Tensor) -> list[Tensor]:
        """From [token, width] to each group's [text, slot, width]."""
        padded = self.packing.pad(tokens)
        sizes = [count * width for count, width in self.shapes]
        parts = padded.split(sizes) if len(sizes) > 1 else [padded]
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    def pack(self, grids: list[Tensor]) -> Tensor:
        parts = [grid.flatten(0, 1) for grid in grids]
        return self.packing.pack(torch.cat(parts) if len(parts) > 1 else parts[0])

    def arrays(self, values: np.ndarray) -> list[np.ndarray]:
        """From [token] to each group's [text, slot], padded with zeros."""
        padded = np.zeros(self.packing.shape, values.dtype)
        padded[self.places] = values
        parts = np.split(padded, np.cumsum([count * width for count, width in self.shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def ranks(owners: np.ndarray) -> np.ndarray:
    """Each item's index among those of its owner. `owners` is in rising order."""
    counts = np.bincount(owners)
    return np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


def _similar_lengths(lengths: np.ndarray, min_saving: int) -> list[np.ndarray]:
    groups = []
    left = np.arange(len(lengths))
    while len(left):
        longest = lengths[left].max()
        is_shorter = lengths[left] < LENGTH_RATIO * longest
        shorter = left[is_shorter]
        if (longest**2 - lengths[shorter] ** 2).sum() < min_saving:
            return [*groups, left]
        groups.append(left[~is_shorter])
        left = shorter
    return groups
