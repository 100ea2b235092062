"""A network's inputs and targets, as NumPy arrays on the CPU.

A row is one example of a batch. A slot is an index along a row, counting special tokens and
padding. It differs from a token's position where several documents are packed into one row.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ...transforms.text.kernels.arrays import Ragged, column


class Mentions(NamedTuple):
    """One entry for each mention, in reading order. -1 means no entity, and pads the candidates."""

    row: np.ndarray
    start: np.ndarray  # the first slot
    end: np.ndarray  # the slot after the last
    entity: np.ndarray
    candidates: np.ndarray  # [mention, candidate]
    priors: np.ndarray  # [mention, candidate]
    draw: np.ndarray  # a random number in [0, 1), which is the same wherever the example is read

    @classmethod
    def none(cls, count: int = 0, candidates: int = 1) -> "Mentions":
        """No mentions, or `count` empty ones for the caller to fill in."""
        row, start, end = np.zeros((3, count), np.int64)
        return cls(
            row=row,
            start=start,
            end=end,
            entity=np.full(count, -1),
            candidates=np.full((count, candidates), -1),
            priors=np.zeros((count, candidates), np.float32),
            draw=np.zeros(count),
        )

    @classmethod
    def listed(
        cls, table: pa.Table, row: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> "Mentions":
        """Takes the entities, candidates and priors from a table with a row for each mention."""
        candidates = Ragged.of(column(table, "candidates"))
        priors = Ragged.of(column(table, "priors"))
        mentions = cls.none(len(row), candidates.lengths.max(initial=1))
        is_candidate = np.arange(mentions.priors.shape[1]) < candidates.lengths[:, None]
        mentions.candidates[is_candidate] = candidates.values
        mentions.priors[is_candidate] = priors.values
        entity = column(table, "entity").to_numpy(zero_copy_only=False).astype(np.int64)
        return mentions._replace(row=row, start=start, end=end, entity=entity)

    @classmethod
    def joined(cls, parts: "list[Mentions]") -> "Mentions":
        """Concatenates the parts, and pads their candidates to the longest list."""
        count = sum(len(part.row) for part in parts)
        joined = cls.none(count, max(part.priors.shape[1] for part in parts))
        start = 0
        for part in parts:
            for destination, source in zip(joined, part, strict=True):
                corner = tuple(slice(size) for size in source.shape)
                destination[start:][corner] = source
            start += len(part.row)
        return joined

    def where(self, selection: np.ndarray) -> "Mentions":
        """The mentions that a boolean mask or an array of indices selects."""
        return Mentions(*(field[selection] for field in self))


class Groups(NamedTuple):
    """For a loss that compares examples: every group that a micro-batch has a row of, in full."""

    group_of_row: np.ndarray  # for each row of the micro-batch, its group's index in `batches`
    batches: "list[Batch]"


class Layout(NamedTuple):
    """A transformer's input: token ids, padded at the end, and how they attend to each other."""

    ids: np.ndarray  # [row, slot], after masking
    lengths: np.ndarray  # [row], without padding
    # [row, slot]; by default they equal the slots. Each 0 starts a text, which sees no other.
    positions: np.ndarray | None = None
    segments: np.ndarray | None = None  # [row, slot]: 0 for BERT's sentence A, and 1 for B
    is_private: np.ndarray | None = None  # [row, slot]: the tokens that no other token sees
    mentions: Mentions | None = None
    rows: range | None = None  # the examples' indices in their stream, if the loop read them
    groups: Groups | None = None

    @classmethod
    def of(cls, rows: list[list[int]], pad: int = 0) -> "Layout":
        """Pads lists of ids to the longest."""
        lengths = np.array([len(row) for row in rows])
        padded = [row + [pad] * (lengths.max() - len(row)) for row in rows]
        return cls(np.array(padded), lengths)

    @classmethod
    def full(cls, ids: np.ndarray) -> "Layout":
        """For ids that have no padding."""
        return cls(ids, np.full(len(ids), ids.shape[1]))

    @property
    def real(self) -> np.ndarray:
        """[row, slot]: true where there is a token, and false on padding."""
        return np.arange(self.ids.shape[1]) < self.lengths[:, None]


class Targets(NamedTuple):
    """The tokens to predict. Each array has one entry for each masked token, in reading order."""

    row: np.ndarray
    slot: np.ndarray  # its own slot, or that of the one token that replaces its whole span
    token: np.ndarray  # the original id
    span_start: np.ndarray  # the first slot of what replaces its span
    span_end: np.ndarray  # the slot after the last
    offset: np.ndarray  # its index within the masked span
    kind: np.ndarray  # the `Edit` that masked it
    target: np.ndarray  # the class of the whole span, such as an n-gram's id, or else -1

    @classmethod
    def of(cls, answers: np.ndarray, is_scored: np.ndarray) -> "Targets":
        """Makes targets with no masking behind them. Both arrays are [row, slot]."""
        row, slot = np.nonzero(is_scored)
        return cls(
            row=row,
            slot=slot,
            token=answers[row, slot],
            span_start=slot,
            span_end=slot + 1,
            offset=np.zeros_like(row),
            kind=np.zeros_like(row),
            target=np.full_like(row, -1),
        )

    def where(self, selection: np.ndarray) -> "Targets":
        """The targets that a boolean mask or an array of indices selects."""
        return Targets(*(field[selection] for field in self))


class Batch(NamedTuple):
    """One micro-batch, as the loop hands it to an objective.

    Everything is a NumPy array on the CPU. The objective moves what it needs to its device, and
    must not change the arrays in place, because the loop may use them again.

    Attributes:
        layout: The input. `layout.ids` is [row, slot], already masked and padded at the end, and
            `layout.real` is false on the padding.
        targets: The masked tokens, as parallel arrays. The input has
            `layout.ids[targets.row, targets.slot]` where the text had `targets.token`.
            `targets.where(condition)` selects some of them.
        labels: One class for each row, such as the answers of next-sentence prediction. It is
            empty if the method has none.
    """

    layout: Layout
    targets: Targets
    labels: np.ndarray = np.zeros(0, np.int64)

    def blank(self) -> "Batch":
        """The same input with no targets, labels or mentions, so it adds nothing to any loss."""
        no_targets = self.targets.where(np.zeros(len(self.targets.row), np.bool_))
        return Batch(self.layout._replace(mentions=None), no_targets)

    @property
    def scored(self) -> np.ndarray:
        """[row]: whether the row has any target."""
        return np.bincount(self.targets.row, minlength=len(self.layout.ids)) > 0


class BatchSource(Protocol):
    """Examples by index, which is all that the loop asks of its data."""

    def __len__(self) -> int: ...

    def batch(self, rows: range) -> Batch: ...


def batches_by_size(sizes: Sequence[int], max_tokens: int = 4096) -> Iterator[list[int]]:
    """Yields lists of indices, with similar sizes together and the largest first."""
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    while order:
        rows = max(1, max_tokens // max(1, sizes[order[-1]]))
        yield order[-rows:]
        del order[-rows:]
