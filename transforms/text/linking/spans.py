"""Ranges of characters, and the entities that they mention."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import GIVEN, LINKED, NO_ENTITY, MentionKind
from ....schemas.errors import TextmillError
from ..kernels.arrays import Ragged, look_up, numbers

_PAST_THE_END = 2**62

Span = Sequence[int]  # its first character, and the one after its last


class MentionSpans(NamedTuple):
    text: np.ndarray  # the index of each span's text
    start: np.ndarray
    end: np.ndarray
    entity: np.ndarray
    kind: np.ndarray  # a `MentionKind`

    @classmethod
    def of(cls, table: pa.Table | None = None) -> "MentionSpans":
        """Reads rows of `GIVEN`. Without a table there are no spans."""
        if table is None:
            return cls.of(GIVEN.empty_table())
        return cls(*(numbers(table, name) for name in GIVEN.names))

    @classmethod
    def unlinked(
        cls, texts: np.ndarray, starts: np.ndarray, ends: np.ndarray, kind: MentionKind
    ) -> "MentionSpans":
        entities = np.full(len(texts), NO_ENTITY, np.int32)
        return cls(texts, starts, ends, entities, np.full(len(texts), kind, np.uint8))

    @classmethod
    def listed(cls, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> "MentionSpans":
        """Checks the user's spans, of which each text has a list."""
        rows = []
        for index, (text, offsets) in enumerate(zip(texts, spans, strict=True)):
            for start, end in offsets:
                if not 0 <= start < end <= len(text):
                    raise TextmillError(
                        f"{start} to {end} is no span of a text of {len(text)} characters."
                    )
                rows.append((index, start, end))
        indices, starts, ends = np.array(rows, np.int64).reshape(-1, 3).T
        return cls.unlinked(indices, starts, ends, MentionKind.UNSURE)

    @classmethod
    def joined(cls, groups: Sequence["MentionSpans"]) -> "MentionSpans":
        """Merges spans into reading order. Of two that start together, the longer comes first."""
        spans = cls(*map(np.concatenate, zip(*groups, strict=True)))
        return spans.where(np.lexsort((-spans.end, spans.start, spans.text)))

    def where(self, selection: np.ndarray) -> "MentionSpans":
        return MentionSpans(*(field[selection] for field in self))

    def tuples(self) -> Iterator[tuple[int, int, int]]:
        """Each span's text, start and end."""
        return zip(self.text.tolist(), self.start.tolist(), self.end.tolist(), strict=True)

    def among(self, texts: np.ndarray) -> "MentionSpans":
        """The spans in these sorted texts, with each text renumbered by its index among them."""
        indices, is_present = look_up(texts, self.text)
        return self._replace(text=indices).where(is_present)

    def shifted(self, shifts: np.ndarray) -> "MentionSpans":
        """`shifts` has a distance for each text."""
        return self._replace(start=self.start + shifts[self.text], end=self.end + shifts[self.text])

    def without_overlaps(self) -> "MentionSpans":
        """Drops the spans that start inside an earlier one."""
        text_starts = self.text.astype(np.int64) << 40
        furthest_end = np.maximum.accumulate(np.append(-1, text_starts + self.end))[:-1]
        return self.where(text_starts + self.start >= furthest_end)

    def are_among(self, others: "MentionSpans") -> np.ndarray:
        """Whether one of the others starts where each span does, in the same text."""
        keys, other_keys = (
            each.text.astype(np.int64) << 40 | each.start for each in (self, others)
        )
        return np.isin(keys, other_keys)

    def overlaps(self, others: "MentionSpans") -> np.ndarray:
        """Whether each span overlaps one of the others."""
        other_starts, _ = self._next_of(others)
        return other_starts < self.end

    def lies_within(self, others: "MentionSpans") -> np.ndarray:
        """Whether each span lies within a longer one of the others."""
        other_starts, other_ends = self._next_of(others)
        is_shorter = self.end - self.start < other_ends - other_starts
        return (other_starts <= self.start) & (self.end <= other_ends) & is_shorter

    def is_covered_by(self, others: "MentionSpans") -> np.ndarray:
        """Whether each span equals one of the others, or lies within it."""
        other_starts, other_ends = self._next_of(others)
        return (other_starts <= self.start) & (self.end <= other_ends)

    def _next_of(self, others: "MentionSpans") -> tuple[np.ndarray, np.ndarray]:
        """For each span, the start and end of the first other one that ends after its start.

        The offsets of both must count through all texts laid end to end.
        """
        nearest = np.searchsorted(others.end, self.start, "right")
        starts = np.append(others.start, _PAST_THE_END)
        ends = np.append(others.end, _PAST_THE_END)
        return starts[nearest], ends[nearest]


def with_spans(linked: pa.Table, spans: MentionSpans) -> pa.Table:
    """Rows of `LINKED` with other spans, entities and kinds."""
    columns = [*spans, *linked.columns[len(spans) :]]
    return pa.table(columns, LINKED.names).cast(LINKED)


def linked_rows(
    spans: MentionSpans, candidates: Ragged, priors: np.ndarray, confidence: np.ndarray
) -> pa.Table:
    lists = [candidates.as_lists(), Ragged(candidates.offsets, priors).as_lists()]
    return pa.table([*spans, *lists, confidence.astype(np.float32)], LINKED.names).cast(LINKED)


def in_reading_order(linked: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(linked).sort_by(
        [("document", "ascending"), ("char_start", "ascending")]
    )
