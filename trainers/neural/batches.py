"""What a network is handed, as arrays on the CPU. A slot is a place in a row of the batch."""

from typing import NamedTuple, Protocol

import numpy as np


class Layout(NamedTuple):
    """A transformer's input. All but `lengths` start with [row, slot]."""

    ids: np.ndarray
    lengths: np.ndarray
    positions: np.ndarray | None = None  # unset, they are the slots
    segments: np.ndarray | None = None  # BERT's A and B
    visible: np.ndarray | None = None  # [row, query, key]; unset, all but padding

    @classmethod
    def of(cls, rows: list[list[int]], pad: int = 0) -> "Layout":
        lengths = np.array([len(row) for row in rows])
        return cls(np.array([row + [pad] * (lengths.max() - len(row)) for row in rows]), lengths)

    @property
    def real(self) -> np.ndarray:
        """[row, slot]: what is not padding."""
        return np.arange(self.ids.shape[1]) < self.lengths[:, None]


class Targets(NamedTuple):
    """One entry for each hidden token, in reading order."""

    row: np.ndarray
    slot: np.ndarray  # its own, or that of the one token that stands for its whole span
    token: np.ndarray
    span_start: np.ndarray  # the slots of what replaces its span
    span_end: np.ndarray
    offset: np.ndarray  # its place in the hidden span
    kind: np.ndarray  # of the edit
    target: np.ndarray  # the edit's, or -1

    def where(self, wanted: np.ndarray) -> "Targets":
        return Targets(*(field[wanted] for field in self))


class Batch(NamedTuple):
    layout: Layout
    targets: Targets
    labels: np.ndarray = np.zeros(0, np.int64)  # one for each row, or none

    def blank(self) -> "Batch":
        """With nothing to predict, so that it adds nothing to any loss."""
        return Batch(self.layout, self.targets.where(self.targets.row < 0))

    @property
    def scored(self) -> np.ndarray:
        """Whether each row has something hidden."""
        return np.bincount(self.targets.row, minlength=len(self.layout.ids)) > 0


class Stream(Protocol):
    """Examples by index: all that the loop asks of its data."""

    def __len__(self) -> int: ...

    def batch(self, rows: range) -> Batch: ...
