"""The `phrases` stage: the lines again, with `new york` as the one word `new_york`."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.config.refresh import Kept
from ...schemas.config.settings import Ngrams, Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.words.lines import END, GAP, UNKNOWN_WORD, ids_of, spellings_of, vocabulary_of
from ..text.words.phrases import join_phrases, score_ngrams
from .lines import beside, write_lines
from .vocabulary import ranked, recounted, unknown_to, write_words


class JoinPhrases(StageTransform):
    """`(lines, ngrams)` in, and lines out, with a vocabulary that has the phrases too."""

    name = "phrases"

    def __init__(self, words: Words, ngrams: Ngrams, store: Store, kept: Kept | None = None):
        super().__init__(store)
        self.score, self.least = words.phrase_score, ngrams.min_count
        self.kept = kept if kept and kept.ids else None

    def expand(self, input_or_inputs: Any) -> Any:
        lines, ngrams = input_or_inputs
        first = lines | "Gather lines" >> Gather() | beam.Map(lambda all: Part(files=all[0].files))
        if self.kept and self.kept.ids:
            chosen = lines.pipeline | beam.Create([self.kept.ids.only("chosen")], reshuffle=False)
        else:
            words = AsSingleton(first | "Words" >> beam.Map(Part.only, "words"))
            chosen = (
                ngrams
                | "Gather n-grams" >> Gather()
                | "Choose" >> self.each(choose_phrases, words, self.score, self.least)
            )
        known = AsSingleton(first | "Spellings" >> beam.Map(Part.only, "spellings"))
        phrases = AsSingleton(chosen | "Number" >> self.each(number_phrases, known))
        ids = lines | "Take ids" >> beam.Map(Part.only, "ids", "starts")
        vocabulary = (
            ids
            | "Count" >> self.each(count_joined, phrases)
            | "Gather counts" >> Gather()
            | "Rank" >> self.each(rank_joined, phrases, self.kept)
        )
        spellings = AsSingleton(vocabulary | "Own spellings" >> beam.Map(Part.only, "spellings"))
        return (
            ids
            | "Join" >> self.each(join_lines, phrases, spellings)
            | "Add the words" >> beam.Map(beside, AsSingleton(vocabulary))
            | "Add the phrases" >> beam.Map(beside, AsSingleton(chosen))
        )


def choose_phrases(
    ranges: list[Part], vocabulary: Part, score: float, least: int, out: PartWriter
) -> Iterator[Part]:
    """Each as the ids of its words."""
    ngrams = pa.concat_tables(part.table("ngrams") for part in ranges)
    words, counts = vocabulary_of(vocabulary)
    chosen = column(ngrams, "ngram").filter(score_ngrams(ngrams, words, counts, least) > score)
    ids = {word: id for id, word in enumerate(words.to_pylist())}
    phrases = sorted([ids[word] for word in phrase.split(" ")] for phrase in chosen.tolist())
    yield Part(files=out.table("chosen", tables.PHRASES, phrases, range(len(phrases))))


def number_phrases(chosen: Part, vocabulary: Part, out: PartWriter) -> Iterator[Part]:
    """The `units` are the words and then the phrases. A phrase may be spelled like a word."""
    words = spellings_of(vocabulary).to_pylist()
    phrases, ids = chosen.table("chosen")["words"].to_pylist(), {w: n for n, w in enumerate(words)}
    meanings = [ids.setdefault("_".join(words[id] for id in own), len(ids)) for own in phrases]
    files = out.table("phrases", tables.PHRASES, phrases, meanings)
    yield Part(files=files | out.table("units", tables.SPELLINGS, list(ids)))


def _joined(partition: Part, phrases: Part) -> np.ndarray:
    table = phrases.table("phrases")
    return join_phrases(ids_of(partition), Ragged.of(column(table, "words")), numbers(table, "id"))


def count_joined(partition: Part, phrases: Part, out: PartWriter) -> Iterator[Part]:
    counts = np.bincount(
        _joined(partition, phrases) - GAP, minlength=len(phrases.table("units")) + 2
    )
    yield partition.holding(out.table("frequencies", tables.FREQUENCIES, counts[2:]))


def rank_joined(
    partitions: list[Part], phrases: Part, kept: Kept | None, out: PartWriter
) -> Iterator[Part]:
    """A word that stands only in phrases gets no id."""
    counts: Any = sum(numbers(part.table("frequencies"), "count") for part in partitions)
    units = column(phrases.table("units"), "word")
    words, counts = ranked(units.filter(counts > 0), counts[counts > 0])
    if kept:
        new, new_counts = unknown_to(kept, words, counts)
        words, counts = recounted(kept, [pa.table({"key": words, "count": counts})])
        if kept.grow:
            words, counts = pa.concat_arrays([words, new]), np.append(counts, new_counts)
    yield Part(files=write_words(words, counts, out))


def join_lines(partition: Part, phrases: Part, vocabulary: Part, out: PartWriter) -> Iterator[Part]:
    units = column(phrases.table("units"), "word")
    new = np.asarray(pc.index_in(units, words := spellings_of(vocabulary)).fill_null(GAP))
    ids = np.append(new, np.array([GAP, END], np.int32))[_joined(partition, phrases)]
    # A document starts at the same line end as before.
    before, after = (np.flatnonzero(stream == END) for stream in (ids_of(partition), ids))
    starts = after[np.searchsorted(before, numbers(partition.table("starts"), "start"))]
    yield write_lines(partition, ids, starts, pc.index(words, UNKNOWN_WORD).as_py(), out)
