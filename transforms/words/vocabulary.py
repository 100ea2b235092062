"""The `words` stage: the vocabulary of the training text, with counts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.config.refresh import KeptIds
from ...schemas.config.settings import Words
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import column, numbers, pc
from ..text.words.chunks import chunks_of
from ..text.words.lines import UNKNOWN_WORD, spellings_of
from ..text.words.splitter import LINE_END, Splitter, split_words
from ..text.words.word_lists import stop_words

DEFAULT_MIN_COUNT = 5
MIN_VOCABULARY = 100  # if the default would leave fewer words than this, every word is kept
WORDS_SHOWN = 8


class CountWords(StageTransform):
    """Takes partitions of chunks, and gives one part with the sorted `words`."""

    name = "words"

    def __init__(self, settings: Words, store: Store, kept: KeptIds | None = None):
        super().__init__(store)
        self.settings = settings
        self.kept = kept

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        settings = self.settings
        base_batch = self.kept.batch if self.kept else None
        frozen = self.kept if self.kept and self.kept.ids else None
        stop_list = stop_words(settings)
        return (
            input_or_inputs
            | "Count" >> self.each(count_words, Splitter.of(settings), settings.lowercase)
            | "Sum" >> SumCounts(self, base_batch)
            | "Rank"
            >> self.each(rank_words, settings.min_count, stop_list, settings.unknown, frozen)
        )


class WordCounts(NamedTuple):
    words: pa.Array
    counts: np.ndarray

    def ranked(self) -> "WordCounts":
        """The most frequent word comes first, and ties are in the order of their spellings."""
        table = pa.table({"word": self.words, "count": self.counts})
        table = table.sort_by([("count", "descending"), ("word", "ascending")])
        return WordCounts(column(table, "word"), numbers(table, "count").copy())

    def extended(self, other: "WordCounts") -> "WordCounts":
        words = pa.concat_arrays([self.words, other.words])
        return WordCounts(words, np.append(self.counts, other.counts))

    def write(self, out: PartWriter) -> dict[str, File]:
        files = out.table("words", tables.WORDS, self.words, self.counts)
        return files | out.table("spellings", tables.SPELLINGS, self.words)


def count_words(
    partition: Part, splitter: Splitter, lowercase: bool, out: PartWriter
) -> Iterator[Part]:
    dictionary = partition.table("dictionary")
    chunks, languages = chunks_of(partition)
    words, offsets = split_words(chunks, splitter, lowercase, languages)
    counts = np.repeat(numbers(dictionary, "count"), np.diff(offsets))
    counts[np.asarray(pc.equal(words, LINE_END))] = 0
    yield partition.with_files(write_counts(words, counts, out))


def rank_words(
    ranges: list[Part],
    min_count: int | None,
    stop_list: list[str],
    has_unknown_word: bool,
    frozen: KeptIds | None,
    out: PartWriter,
) -> Iterator[Part]:
    """Chooses the vocabulary. A `frozen` one keeps its order, and can only grow at its end."""
    total, stop_total = _count_occurrences(ranges, stop_list)
    if total == stop_total:
        raise TextmillError("The training text has no words. Check the sources and `words`.")

    notes = []
    common = _words_occurring(ranges, min_count or DEFAULT_MIN_COUNT)
    if min_count is None and len(common) < MIN_VOCABULARY:
        common = _words_occurring(ranges, min_count=1)
        if not frozen:
            notes.append("The corpus is small, so every word is kept (words.min_count).")
    common = common.filter(pc.invert(_is_stop_word(common, stop_list)))
    vocabulary = WordCounts(column(common, "key"), numbers(common, "count")).ranked()

    growth = {}
    if frozen:
        count_tables = (part.table("counts") for part in ranges)
        vocabulary, new_words = update_frozen(frozen, vocabulary, count_tables)
        if len(new_words):
            notes.append(_note_on_new_words(new_words, frozen.grow))
            growth = {"appended_words" if frozen.grow else "new_words": len(new_words)}
    if not len(vocabulary.words):
        raise TextmillError(f"No word occurs {min_count} times. Lower words.min_count or add text.")

    rare_total = total - stop_total - vocabulary.counts.sum()
    if has_unknown_word and rare_total:
        vocabulary = _with_unknown_word(vocabulary, rare_total)
        if not frozen:
            vocabulary = vocabulary.ranked()

    counters = {"words": total, "vocabulary": len(vocabulary.words), "rare_words": rare_total}
    counters |= growth
    if stop_list:
        counters["stop_words"] = stop_total
    yield replace(Part().with_files(vocabulary.write(out), **counters), notes=notes)


def update_frozen(
    frozen: KeptIds, candidates: WordCounts, count_tables: Iterable[pa.Table]
) -> tuple[WordCounts, pa.Array]:
    """The frozen vocabulary with its present counts, and the candidates that it did not have.

    Those new words are also appended to the vocabulary, if it may grow.
    """
    words = spellings_of(frozen.ids or Part())
    counts = np.zeros(len(words) + 1, np.int64)  # the last slot takes all other words
    for table in count_tables:
        counts[np.asarray(pc.index_in(table["key"], words).fill_null(-1))] = table["count"]
    vocabulary = WordCounts(words, counts[:-1])

    is_new = ~np.asarray(pc.is_in(candidates.words, words), bool)
    new = WordCounts(candidates.words.filter(is_new), candidates.counts[is_new])
    if frozen.grow:
        vocabulary = vocabulary.extended(new)
    return vocabulary, new.words


def _count_occurrences(ranges: list[Part], stop_list: list[str]) -> tuple[int, int]:
    """How many words the text has in all, and how many of them are stop words."""
    total = 0
    stop_total = 0
    for part in ranges:
        table = part.table("counts")
        total += numbers(table, "count").sum()
        if stop_list:
            stop_total += numbers(table.filter(_is_stop_word(table, stop_list)), "count").sum()
    return total, stop_total


def _words_occurring(ranges: list[Part], min_count: int) -> pa.Table:
    count_tables = (part.table("counts") for part in ranges)
    return pa.concat_tables(
        table.filter(pc.greater_equal(table["count"], min_count)) for table in count_tables
    )


def _is_stop_word(counts: pa.Table, stop_list: list[str]) -> pa.Array:
    return pc.is_in(counts["key"], pa.array(stop_list, pa.large_string()))


def _note_on_new_words(words: pa.Array, were_appended: bool) -> str:
    examples = ", ".join(words[:WORDS_SHOWN].to_pylist())
    if were_appended:
        return f"Appended: {examples}."
    return f"Common enough, but not in the vocabulary (refresh.grow): {examples}."


def _with_unknown_word(vocabulary: WordCounts, count: int) -> WordCounts:
    """Adds to the count of the unknown word, which the text itself may have already."""
    unknown_id = pc.index(vocabulary.words, UNKNOWN_WORD).as_py()
    if unknown_id < 0:
        unknown = pa.array([UNKNOWN_WORD], vocabulary.words.type)
        return vocabulary.extended(WordCounts(unknown, np.array([count], np.int64)))
    counts = vocabulary.counts.copy()
    counts[unknown_id] += count
    return WordCounts(vocabulary.words, counts)
