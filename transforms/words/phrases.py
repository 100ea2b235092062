"""The `phrases` stage: the lines again, with `new york` as the one word `new_york`."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.config.refresh import KeptIds
from ...schemas.config.settings import Ngrams, Words
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, pc
from ..text.words.lines import END, GAP, UNKNOWN_WORD, ids_of, spellings_of, vocabulary_of
from ..text.words.phrases import join_phrases, score_ngrams
from .lines import with_files_of, write_lines
from .vocabulary import WordCounts, update_frozen


class JoinPhrases(StageTransform):
    """Takes `(lines, ngrams)`, and gives lines whose vocabulary has the phrases too."""

    name = "phrases"

    def __init__(self, words: Words, ngrams: Ngrams, store: Store, kept: KeptIds | None = None):
        super().__init__(store)
        self.min_score = words.phrase_score
        self.min_count = ngrams.min_count
        self.frozen = kept if kept and kept.ids else None

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        lines, ngrams = input_or_inputs
        old_vocabulary = (
            lines
            | "Gather lines" >> Gather()
            | "Take the first" >> beam.Map(lambda parts: Part(files=parts[0].files))
        )
        if self.frozen and self.frozen.ids:
            frozen_phrases = self.frozen.ids.only("chosen")
            chosen = lines.pipeline | beam.Create([frozen_phrases], reshuffle=False)
        else:
            words = AsSingleton(old_vocabulary | "Words" >> beam.Map(Part.only, "words"))
            chosen = (
                ngrams
                | "Gather n-grams" >> Gather()
                | "Choose" >> self.each(choose_phrases, words, self.min_score, self.min_count)
            )
        old_spellings = old_vocabulary | "Spellings" >> beam.Map(Part.only, "spellings")
        phrases = AsSingleton(
            chosen | "Number" >> self.each(number_phrases, AsSingleton(old_spellings))
        )
        ids = lines | "Take ids" >> beam.Map(Part.only, "ids", "starts")
        vocabulary = (
            ids
            | "Count" >> self.each(count_joined, phrases)
            | "Gather counts" >> Gather()
            | "Rank" >> self.each(rank_joined, phrases, self.frozen)
        )
        spellings = AsSingleton(vocabulary | "New spellings" >> beam.Map(Part.only, "spellings"))
        return (
            ids
            | "Join" >> self.each(join_lines, phrases, spellings)
            | "Add the words" >> beam.Map(with_files_of, AsSingleton(vocabulary))
            | "Add the phrases" >> beam.Map(with_files_of, AsSingleton(chosen))
        )


def choose_phrases(
    ranges: list[Part], vocabulary: Part, min_score: float, min_count: int, out: PartWriter
) -> Iterator[Part]:
    """Writes each n-gram that scores above `min_score`, as the ids of its words."""
    ngrams = pa.concat_tables(part.table("ngrams") for part in ranges)
    words, counts = vocabulary_of(vocabulary)
    scores = score_ngrams(ngrams, words, counts, min_count)
    chosen = column(ngrams, "ngram").filter(scores > min_score)
    ids = {word: id for id, word in enumerate(words.to_pylist())}
    phrases = sorted([ids[word] for word in phrase.split(" ")] for phrase in chosen.tolist())
    yield Part(files=out.table("chosen", tables.PHRASES, phrases, range(len(phrases))))


def number_phrases(chosen: Part, vocabulary: Part, out: PartWriter) -> Iterator[Part]:
    """The `units` are the words and then the phrases. A phrase spelled like a word gets its id."""
    words = spellings_of(vocabulary).to_pylist()
    phrases = chosen.table("chosen")["words"].to_pylist()
    unit_ids = {word: id for id, word in enumerate(words)}
    phrase_ids = []
    for phrase in phrases:
        spelling = "_".join(words[id] for id in phrase)
        phrase_ids.append(unit_ids.setdefault(spelling, len(unit_ids)))
    files = out.table("phrases", tables.PHRASES, phrases, phrase_ids)
    yield Part(files=files | out.table("units", tables.SPELLINGS, list(unit_ids)))


def _unit_ids(partition: Part, phrases: Part) -> np.ndarray:
    """The partition's ids, with each phrase joined into one unit."""
    table = phrases.table("phrases")
    return join_phrases(ids_of(partition), Ragged.of(column(table, "words")), numbers(table, "id"))


def count_joined(partition: Part, phrases: Part, out: PartWriter) -> Iterator[Part]:
    # GAP and END are the two negative ids, and their counts are left out.
    unit_count = len(phrases.table("units"))
    counts = np.bincount(_unit_ids(partition, phrases) - GAP, minlength=unit_count + 2)[2:]
    yield partition.with_files(out.table("frequencies", tables.FREQUENCIES, counts))


def rank_joined(
    partitions: list[Part], phrases: Part, frozen: KeptIds | None, out: PartWriter
) -> Iterator[Part]:
    """A word that occurs only in phrases gets no id."""
    units = column(phrases.table("units"), "word")
    counts = np.zeros(len(units), np.int64)
    for part in partitions:
        counts += numbers(part.table("frequencies"), "count")
    vocabulary = WordCounts(units.filter(counts > 0), counts[counts > 0]).ranked()
    if frozen:
        count_table = pa.table({"key": vocabulary.words, "count": vocabulary.counts})
        vocabulary, _ = update_frozen(frozen, vocabulary, [count_table])
    yield Part(files=vocabulary.write(out))


def join_lines(partition: Part, phrases: Part, vocabulary: Part, out: PartWriter) -> Iterator[Part]:
    units = column(phrases.table("units"), "word")
    words = spellings_of(vocabulary)
    id_of_unit = np.asarray(pc.index_in(units, words).fill_null(GAP))
    # GAP and END are negative, so they index from the end and map to themselves.
    id_of_unit = np.append(id_of_unit, np.array([GAP, END], np.int32))
    ids = id_of_unit[_unit_ids(partition, phrases)]

    # A document starts at the same line end as before.
    old_line_ends = np.flatnonzero(ids_of(partition) == END)
    line_ends = np.flatnonzero(ids == END)
    old_starts = numbers(partition.table("starts"), "start")
    starts = line_ends[np.searchsorted(old_line_ends, old_starts)]
    yield write_lines(partition, ids, starts, pc.index(words, UNKNOWN_WORD).as_py(), out)
