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
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, numbers, pc
from .text.counts import merge_counts, sum_by_key
from .text.words import LINE_END, split_words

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
            | "Count" >> self.each(count_words, words.split, words.lowercase)
            | "Gather" >> Gather()
            | "Merge and rank" >> self.each(rank_words, words.min_count)
        )


def count_words(partition: Part, split: str, lowercase: bool, out: Writer) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    words, offsets = split_words(Ragged.of(column(dictionary, "chunk")), split, lowercase)
    distinct, counts = sum_by_key(words, np.repeat(numbers(dictionary, "count"), np.diff(offsets)))
    yield partition.holding(out.table("counts", tables.COUNTS, distinct, counts))


def rank_words(partitions: list[Part], min_count: int | None, out: Writer) -> Iterator[Part]:
    words, counts = merge_counts(partition.table("counts") for partition in partitions)
    counts[np.asarray(pc.equal(words, LINE_END))] = 0
    notes = []
    if min_count is None:
        min_count = USUAL_MIN_COUNT
        if (counts >= min_count).sum() < FEWEST_WORDS:
            min_count, notes = 1, ["The corpus is small, so every word is kept (words.min_count)."]
    kept = counts >= min_count
    if not counts.any():
        raise TextmillError("The training text has no words. Check the sources and words.split.")
    if not kept.any():
        raise TextmillError(f"No word occurs {min_count} times. Lower words.min_count or add text.")
    ranked = pa.table({"word": words, "count": counts}).filter(pa.array(kept))
    ranked = ranked.sort_by([("count", "descending"), ("word", "ascending")])
    part = Part().holding(
        out.table("words", tables.WORDS, column(ranked, "word"), column(ranked, "count")),
        words=counts.sum(),
        vocabulary=kept.sum(),
        rare_words=counts[~kept].sum(),
    )
    yield replace(part, notes=notes)
