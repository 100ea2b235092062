"""The `words` stage: the vocabulary of the training text, with counts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.config.refresh import Kept
from ...schemas.config.settings import Words
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ..engine.steps import StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import column, numbers, pc
from ..text.words.chunks import chunks_of
from ..text.words.lines import UNKNOWN_WORD, spellings_of
from ..text.words.splitter import LINE_END, Splitter, split_words
from ..text.words.word_lists import stop_words

USUAL_MIN_COUNT = 5
FEWEST_WORDS = 100
WORDS_SHOWN = 8


class CountWords(StageTransform):
    """Partitions of chunks in, one part with the sorted `words` out."""

    name = "words"

    def __init__(self, settings: Words, store: Store, kept: Kept | None = None):
        super().__init__(store)
        self.settings, self.kept = settings, kept

    def expand(self, input_or_inputs: Any) -> Any:
        words, kept = self.settings, self.kept
        how = words.min_count, stop_words(words), words.unknown
        return (
            input_or_inputs
            | "Count" >> self.each(count_words, Splitter.of(words), words.lowercase)
            | "Sum" >> SumCounts(self, kept and kept.batch)
            | "Rank" >> self.each(rank_words, *how, kept if kept and kept.ids else None)
        )


def count_words(partition: Part, how: Splitter, lowercase: bool, out: PartWriter) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    chunks, languages = chunks_of(partition)
    words, offsets = split_words(chunks, how, lowercase, languages)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    counts[np.asarray(pc.equal(words, LINE_END))] = 0
    yield partition.holding(write_counts(words, counts, out))


def rank_words(
    ranges: list[Part],
    min_count: int | None,
    stop: list[str],
    unknown: bool,
    kept: Kept | None,
    out: PartWriter,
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
    common, notes, counters = at_least(min_count or USUAL_MIN_COUNT), [], {}
    if min_count is None and len(common) < FEWEST_WORDS:
        small = "The corpus is small, so every word is kept (words.min_count)."
        common, notes = at_least(1), [small] * (not kept)
    common = common.filter(pc.invert(stopped(common)))
    words, counts = ranked(column(common, "key"), numbers(common, "count"))
    if kept:
        new, new_counts = unknown_to(kept, words, counts)
        words, counts = recounted(kept, (part.table("counts") for part in ranges))
        if len(new):
            examples = ", ".join(new[:WORDS_SHOWN].to_pylist())
            notes.append(
                f"Appended: {examples}."
                if kept.grow
                else f"Common enough, but not in the vocabulary (refresh.grow): {examples}."
            )
            counters["appended_words" if kept.grow else "new_words"] = len(new)
        if kept.grow:
            words, counts = pa.concat_arrays([words, new]), np.append(counts, new_counts)
    if not len(words):
        raise TextmillError(f"No word occurs {min_count} times. Lower words.min_count or add text.")
    rare = total - stops - counts.sum()
    if unknown and rare:  # the text may have that word already
        if (at := pc.index(words, UNKNOWN_WORD).as_py()) < 0:
            words = pa.concat_arrays([words, pa.array([UNKNOWN_WORD], words.type)])
            counts = np.append(counts, 0)
        counts[at] += rare
        words, counts = (words, counts) if kept else ranked(words, counts)
    counters = {"words": total, "vocabulary": len(words), "rare_words": rare} | counters
    counters |= {"stop_words": stops} if stop else {}
    yield replace(Part().holding(write_words(words, counts, out), **counters), notes=notes)


def ranked(words: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    table = pa.table({"word": words, "count": counts})
    table = table.sort_by([("count", "descending"), ("word", "ascending")])
    return column(table, "word"), numbers(table, "count").copy()


def unknown_to(kept: Kept, words: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    is_new = ~np.asarray(pc.is_in(words, spellings_of(kept.ids or Part())), bool)
    return words.filter(is_new), counts[is_new]


def recounted(kept: Kept, found: Iterable[pa.Table]) -> tuple[pa.Array, np.ndarray]:
    """The generation's words, with today's counts."""
    words = spellings_of(kept.ids or Part())
    counts = np.zeros(len(words) + 1, np.int64)
    for table in found:
        counts[np.asarray(pc.index_in(table["key"], words).fill_null(-1))] = table["count"]
    return words, counts[:-1]


def write_words(words: pa.Array, counts: np.ndarray, out: PartWriter) -> dict[str, File]:
    files = out.table("words", tables.WORDS, words, counts)
    return files | out.table("spellings", tables.SPELLINGS, words)
