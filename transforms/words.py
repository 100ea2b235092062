"""The `words` stage: the vocabulary of the training text, with counts."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.errors import TextmillError
from ..schemas.settings import Words
from .steps import Stage
from .store import Store, Writer
from .sums import SumCounts, write_counts
from .text.arrays import Ragged, column, numbers, pc
from .text.lines import UNKNOWN_WORD
from .text.word_lists import stop_words
from .text.words import LINE_END, Splitter, split_words

USUAL_MIN_COUNT = 5
FEWEST_WORDS = 100


class CountWords(Stage):
    """Partitions of chunks in, one part with the sorted `words` out."""

    name = "words"

    def __init__(self, settings: Words, store: Store):
        super().__init__(store)
        self.settings = settings

    def expand(self, input_or_inputs: Any) -> Any:
        words = self.settings
        return (
            input_or_inputs
            | "Count" >> self.each(count_words, Splitter.of(words), words.lowercase)
            | "Sum" >> SumCounts(self)
            | "Rank" >> self.each(rank_words, words.min_count, stop_words(words), words.unknown)
        )


def count_words(partition: Part, how: Splitter, lowercase: bool, out: Writer) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    words, offsets = split_words(Ragged.of(column(dictionary, "chunk")), how, lowercase)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    counts[np.asarray(pc.equal(words, LINE_END))] = 0
    yield partition.holding(write_counts(words, counts, out))


def rank_words(
    ranges: list[Part], min_count: int | None, stop: list[str], unknown: bool, out: Writer
) -> Iterator[Part]:
    def at_least(count: int) -> pa.Table:
        found = (part.table("counts") for part in ranges)
        return pa.concat_tables(t.filter(pc.greater_equal(t["count"], count)) for t in found)

    def stopped(table: pa.Table) -> pa.Array:
        return pc.is_in(table["key"], pa.array(stop, pa.large_string()))

    total = stops = 0
    for table in (part.table("counts") for part in ranges):
        total += numbers(table, "count").sum()
        stops += numbers(table.filter(stopped(table)), "count").sum() if stop else 0
    if total == stops:
        raise TextmillError("The training text has no words. Check the sources and `words`.")
    kept, notes = at_least(min_count or USUAL_MIN_COUNT), []
    if min_count is None and len(kept) < FEWEST_WORDS:
        kept, notes = at_least(1), ["The corpus is small, so every word is kept (words.min_count)."]
    kept = kept.filter(pc.invert(stopped(kept)))
    if not len(kept):
        raise TextmillError(f"No word occurs {min_count} times. Lower words.min_count or add text.")
    rare = total - stops - numbers(kept, "count").sum()
    if unknown and rare:  # the text may have that word already
        added = pa.table([[0], [UNKNOWN_WORD], [rare]], schema=kept.schema)
        kept = pa.concat_tables([kept, added]).group_by("key").aggregate([("count", "sum")])
        kept = kept.rename_columns({"count_sum": "count"})
    kept = kept.sort_by([("count", "descending"), ("key", "ascending")])
    part = Part().holding(
        out.table("words", tables.WORDS, column(kept, "key"), column(kept, "count")),
        words=total,
        vocabulary=len(kept),
        rare_words=rare,
        **({"stop_words": stops} if stop else {}),
    )
    yield replace(part, notes=notes)
