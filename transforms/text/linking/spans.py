"""Ranges of characters, and what they mention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import GIVEN, NO_ENTITY, Mention
from ..kernels.arrays import look_up, numbers


class Spans(NamedTuple):
    text: np.ndarray
    start: np.ndarray
    end: np.ndarray
    entity: np.ndarray
    kind: np.ndarray

    @classmethod
    def of(cls, table: pa.Table | None = None) -> "Spans":
        table = GIVEN.empty_table() if table is None else table
        return cls(*(numbers(table, name) for name in GIVEN.names))

    @classmethod
    def unlinked(
        cls, texts: np.ndarray, starts: np.ndarray, ends: np.ndarray, kind: Mention
    ) -> "Spans":
        entities = np.full(len(texts), NO_ENTITY, np.int32)
        return cls(texts, starts, ends, entities, np.full(len(texts), kind, np.uint8))

    @classmethod
    def joined(cls, each: Sequence["Spans"]) -> "Spans":
        """In reading order, and of two that start together the longer first."""
        spans = cls(*map(np.concatenate, zip(*each, strict=True)))
        return spans.where(np.lexsort((-spans.end, spans.start, spans.text)))

    def where(self, wanted: np.ndarray) -> "Spans":
        return Spans(*(field[wanted] for field in self))

    def among(self, texts: np.ndarray) -> "Spans":
        """Those in these texts, which are numbered anew."""
        rows, found = look_up(texts, self.text)
        return self._replace(text=rows).where(found)

    def moved(self, by: np.ndarray) -> "Spans":
        """`by` has a distance for each text."""
        return self._replace(start=self.start + by[self.text], end=self.end + by[self.text])

    def apart(self) -> "Spans":
        """Without those that start inside an earlier one."""
        base = self.text.astype(np.int64) << 40
        reached = np.maximum.accumulate(np.append(-1, base + self.end))[:-1]
        return self.where(base + self.start >= reached)

    def meet(self, others: "Spans", inside: bool = False) -> np.ndarray:
        """Whether each overlaps one of these, or lies `inside` a longer one. Places are flat."""
        nearest = np.searchsorted(others.end, self.start, "right")
        starts, ends = (np.append(edges, 2**62)[nearest] for edges in (others.start, others.end))
        if not inside:
            return starts < self.end
        return (starts <= self.start) & (self.end <= ends) & (ends - starts > self.end - self.start)
