"""What a network is handed, as arrays on the CPU. A slot is a place in a row of the batch."""

from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ...transforms.text.kernels.arrays import Ragged, column


class Mentions(NamedTuple):
    """One entry for each mention, in reading order. -1 is no entity, and pads the candidates."""

    row: np.ndarray
    start: np.ndarray  # slots
    end: np.ndarray
    entity: np.ndarray
    candidates: np.ndarray  # [mention, candidate], as are the priors
    priors: np.ndarray
    draw: np.ndarray  # in [0, 1), and the same wherever its example is read

    @classmethod
    def none(cls, count: int = 0, candidates: int = 1) -> "Mentions":
        """Or so many to be filled in."""
        lists = np.full((count, candidates), -1), np.zeros((count, candidates), np.float32)
        row, start, end = np.zeros((3, count), np.int64)
        return cls(row, start, end, np.full(count, -1), *lists, np.zeros(count))

    @classmethod
    def listed(
        cls, table: pa.Table, row: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> "Mentions":
        """From a table that has their entities, candidates and priors."""
        candidates, priors = (Ragged.of(column(table, name)) for name in ("candidates", "priors"))
        found = cls.none(len(row), candidates.lengths.max(initial=1))
        filled = np.arange(found.priors.shape[1]) < candidates.lengths[:, None]
        found.candidates[filled], found.priors[filled] = candidates.values, priors.values
        entity = column(table, "entity").to_numpy(zero_copy_only=False).astype(np.int64)
        return found._replace(row=row, start=start, end=end, entity=entity)

    @classmethod
    def joined(cls, some: "list[Mentions]") -> "Mentions":
        found = cls.none(sum(len(each.row) for each in some), max(m.priors.shape[1] for m in some))
        for each, start in zip(some, np.cumsum([0, *(len(m.row) for m in some)]), strict=False):
            for field, own in zip(found, each, strict=True):
                field[start:][tuple(map(slice, own.shape))] = own
        return found

    def where(self, wanted: np.ndarray) -> "Mentions":
        return Mentions(*(field[wanted] for field in self))


class Groups(NamedTuple):
    """For a loss that compares examples: the whole groups that a micro-batch has rows of."""

    of_row: np.ndarray
    batches: "list[Batch]"


class Layout(NamedTuple):
    """A transformer's input. Its arrays but for `lengths` start with [row, slot]."""

    ids: np.ndarray
    lengths: np.ndarray
    positions: np.ndarray | None = None  # unset, they are the slots
    segments: np.ndarray | None = None  # BERT's A and B
    visible: np.ndarray | None = None  # [row, query, key]; unset, all but padding
    mentions: Mentions | None = None
    rows: range | None = None  # of the stream, where the loop has read it from one
    groups: Groups | None = None

    @classmethod
    def of(cls, rows: list[list[int]], pad: int = 0) -> "Layout":
        lengths = np.array([len(row) for row in rows])
        return cls(np.array([row + [pad] * (lengths.max() - len(row)) for row in rows]), lengths)

    @classmethod
    def full(cls, ids: np.ndarray) -> "Layout":
        return cls(ids, np.full(len(ids), ids.shape[1]))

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

    @classmethod
    def of(cls, answers: np.ndarray, wanted: np.ndarray) -> "Targets":
        """From two arrays of [row, slot], for tokens that no edit hid."""
        row, slot = np.nonzero(wanted)
        return cls(row, slot, answers[row, slot], slot, slot + 1, 0 * row, 0 * row, 0 * row - 1)

    def where(self, wanted: np.ndarray) -> "Targets":
        return Targets(*(field[wanted] for field in self))


class Batch(NamedTuple):
    layout: Layout
    targets: Targets
    labels: np.ndarray = np.zeros(0, np.int64)  # one for each row, or none

    def blank(self) -> "Batch":
        """With nothing to predict, so that it adds nothing to any loss."""
        return Batch(self.layout._replace(mentions=None), self.targets.where(self.targets.row < 0))

    @property
    def scored(self) -> np.ndarray:
        """Whether each row has something hidden."""
        return np.bincount(self.targets.row, minlength=len(self.layout.ids)) > 0


class BatchSource(Protocol):
    """Examples by index: all that the loop asks of its data."""

    def __len__(self) -> int: ...

    def batch(self, rows: range) -> Batch: ...
