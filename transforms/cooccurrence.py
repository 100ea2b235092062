"""The `cooccurrence` stage: how often, and how near, each word stands to each other."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Cooccurrence, Words
from ..schemas.tables import Split
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, expand, numbers, pc
from .text.pairs import END, Rows, count_rows, row_ranges, sum_rows, unit_of
from .text.words import LINE_END, split_words

# Partitions are counted together up to this many words. Fewer groups leave less to sum.
GROUP_WORDS = 32 << 20


class CountCooccurrences(Stage):
    """`(chunks, words)` in, one part of `cooccurrence` rows for each range of words out."""

    name = "cooccurrence"

    def __init__(self, settings: Cooccurrence, words: Words, store: Store):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.window, self.words = settings.window, words

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, words = input_or_inputs
        vocabulary = AsSingleton(words)
        split, lowercase = self.words.split, self.words.lowercase
        return (
            chunks
            | "Look up" >> self.each(look_up_words, vocabulary, split, lowercase)
            | "Gather batches" >> Gather(lambda part: part.batch)
            | "Form groups" >> beam.FlatMap(form_groups)
            | "Join" >> self.each(join_group)
            | "Pair with ranges" >> beam.FlatMap(pair_with_ranges, vocabulary)
            | "Count" >> self.each(count_range, self.window)
            | "Gather ranges" >> Gather(lambda part: part.index)
            | "Sum" >> self.each(sum_range)
        )


def look_up_words(
    partition: Part, vocabulary: Part, split: str, lowercase: bool, out: Writer
) -> Iterator[Part]:
    """Words outside the vocabulary go before distances are taken, as in the authors' code."""
    chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
    words, offsets = split_words(chunks, split, lowercase)
    known = column(vocabulary.table("words"), "word")
    ids = np.asarray(pc.index_in(words, known).fill_null(END))
    kept = (ids != END) | np.asarray(pc.equal(words, LINE_END))
    ids_of_chunks = Ragged(np.concatenate([[0], np.cumsum(kept)])[offsets], ids[kept])

    documents = partition.table("chunks")
    training = numbers(documents, "split") == Split.TRAIN
    text = expand(Ragged.of(column(documents, "chunks")), ids_of_chunks, training)
    stream = np.insert(text.values, text.offsets, END)
    yield partition.holding(out.table("ids", tables.WORD_IDS, stream), ids=len(stream))


def form_groups(partitions: list[Part]) -> Iterator[list[Part]]:
    group, size = [], 0
    for partition in partitions:
        if group and size + partition.counters["ids"] > GROUP_WORDS:
            yield group
            group, size = [], 0
        group.append(partition)
        size += partition.counters["ids"]
    yield group


def join_group(group: list[Part], out: Writer) -> Iterator[Part]:
    if len(group) == 1:
        yield group[0]
    else:
        stream = np.concatenate([numbers(partition.table("ids"), "id") for partition in group])
        yield group[0].holding(out.table("ids", tables.WORD_IDS, stream))


def pair_with_ranges(group: Part, vocabulary: Part) -> list[tuple[Part, int, int]]:
    """Rare words have the most cells, so they go first and leave no long task for the end."""
    ranges = row_ranges(numbers(vocabulary.table("words"), "count"))
    return [(group, *rows) for rows in reversed(ranges)]


def count_range(task: tuple[Part, int, int], window: int, out: Writer) -> Iterator[Part]:
    group, start, end = task
    rows = count_rows(numbers(group.table("ids"), "id"), start, end, window)
    schema = tables.COOCCURRENCE.with_metadata({"unit": str(unit_of(window))})
    yield _write(rows, schema, out)


def sum_range(groups: list[Part], out: Writer) -> Iterator[Part]:
    if len(groups) == 1:
        yield groups[0]
    else:
        rows = sum_rows(Rows.of(group.table("cooccurrence")) for group in groups)
        yield _write(rows, groups[0].table("cooccurrence").schema, out)


def _write(rows: Rows, schema: pa.Schema, out: Writer) -> Part:
    contexts, weights = (Ragged(rows.offsets, v).as_lists() for v in (rows.contexts, rows.weights))
    files = out.table("cooccurrence", schema, rows.words, contexts, weights)
    return Part(index=rows.start).holding(files, cells=rows.cells)
