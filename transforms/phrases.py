"""The `phrases` stage: the lines again, with `new york` as the one word `new_york`."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Ngrams, Words
from .lines import write_lines
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, numbers, pc
from .text.lines import END, GAP, ids_of, vocabulary_of
from .text.phrases import join_phrases, score_ngrams


class JoinPhrases(Stage):
    """`(lines, ngrams)` in, and lines out, with a vocabulary that has the phrases too."""

    name = "phrases"

    def __init__(self, words: Words, ngrams: Ngrams, store: Store):
        super().__init__(store)
        self.score, self.least = words.phrase_score, ngrams.min_count

    def expand(self, input_or_inputs: Any) -> Any:
        lines, ngrams = input_or_inputs
        words = lines | "Gather lines" >> Gather() | beam.Map(lambda parts: parts[0].only("words"))
        phrases = AsSingleton(
            ngrams
            | "Gather n-grams" >> Gather()
            | "Choose" >> self.each(choose_phrases, AsSingleton(words), self.score, self.least)
        )
        vocabulary = (
            lines
            | "Count" >> self.each(count_joined, phrases)
            | "Gather counts" >> Gather()
            | "Rank" >> self.each(rank_joined, phrases)
        )
        return lines | "Join" >> self.each(join_lines, phrases, AsSingleton(vocabulary))


def choose_phrases(
    ranges: list[Part], vocabulary: Part, score: float, least: int, out: Writer
) -> Iterator[Part]:
    """The `units` are the words and then the phrases. A phrase may be spelled like a word."""
    ngrams = pa.concat_tables(part.table("ngrams") for part in ranges)
    words, counts = vocabulary_of(vocabulary)
    chosen = column(ngrams, "ngram").filter(score_ngrams(ngrams, words, counts, least) > score)
    ids = {word: id for id, word in enumerate(words.to_pylist())}
    phrases = sorted(([ids[w] for w in p.split(" ")], p.replace(" ", "_")) for p in chosen.tolist())
    meanings = [ids.setdefault(name, len(ids)) for _, name in phrases]
    files = out.table("phrases", tables.PHRASES, [parts for parts, _ in phrases], meanings)
    yield Part(files=files | out.table("units", tables.WORDS, list(ids), [0] * len(ids)))


def _joined(partition: Part, phrases: Part) -> np.ndarray:
    table = phrases.table("phrases")
    return join_phrases(ids_of(partition), Ragged.of(column(table, "words")), numbers(table, "id"))


def count_joined(partition: Part, phrases: Part, out: Writer) -> Iterator[Part]:
    counts = np.bincount(
        _joined(partition, phrases) - GAP, minlength=len(phrases.table("units")) + 2
    )
    yield partition.holding(out.table("frequencies", tables.FREQUENCIES, counts[2:]))


def rank_joined(partitions: list[Part], phrases: Part, out: Writer) -> Iterator[Part]:
    """A word that stood only in phrases is gone."""
    counts = sum(numbers(part.table("frequencies"), "count") for part in partitions)
    table = pa.table({"word": column(phrases.table("units"), "word"), "count": counts})
    table = table.filter(pc.greater(table["count"], 0))
    table = table.sort_by([("count", "descending"), ("word", "ascending")])
    yield Part(
        files=out.table("words", tables.WORDS, column(table, "word"), column(table, "count"))
    )


def join_lines(partition: Part, phrases: Part, vocabulary: Part, out: Writer) -> Iterator[Part]:
    units = column(phrases.table("units"), "word")
    new = np.asarray(pc.index_in(units, vocabulary_of(vocabulary)[0]).fill_null(GAP))
    ids = np.append(new, np.array([GAP, END], np.int32))[_joined(partition, phrases)]
    # A document starts at the same line end as before.
    before, after = (np.flatnonzero(stream == END) for stream in (ids_of(partition), ids))
    starts = after[np.searchsorted(before, numbers(partition.table("starts"), "start"))]
    yield write_lines(partition, ids, starts, vocabulary, out)
