"""The `cooccurrence` stage: how often, and how near, each word stands to each other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import Part
from ..schemas.settings import Cooccurrence, Mix, Words
from ..schemas.tables import Split
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column, expand, numbers, pc
from .text.mixing import scales_of
from .text.pairs import END, Rows, count_rows, ranges_to_count, ranges_to_sum, sum_rows, unit_of
from .text.words import LINE_END, Splitter, split_words

# Partitions are counted together up to this many words. Fewer groups leave less to sum.
GROUP_WORDS = 32 << 20
WHOLE_SCALE = 1024  # a source's weight is rounded to so many parts


class CountCooccurrences(Stage):
    """`(chunks, words)` in, one part of `cooccurrence` rows for each range of words out."""

    name = "cooccurrence"

    def __init__(self, settings: Cooccurrence, words: Words, store: Store, mix: Mix | None = None):
        """`words` must be the settings that the vocabulary was counted with."""
        super().__init__(store)
        self.window, self.words, self.mix = settings.window, words, mix or Mix()

    def expand(self, input_or_inputs: Any) -> Any:
        chunks, words = input_or_inputs
        vocabulary = AsSingleton(words)
        how, lowercase = Splitter.of(self.words), self.words.lowercase
        counts = (
            chunks
            | "Look up" >> self.each(look_up_words, vocabulary, how, lowercase)
            | "Gather partitions" >> Gather()
            | "Form groups" >> beam.FlatMap(form_groups, self.mix)
            | "Join" >> self.each(join_group, vocabulary, self.window)
            | "Count" >> self.each(count_range, self.window)
            | "Gather ranges" >> Gather()
        )
        return (
            counts
            | "Plan sums" >> self.each(plan_sums)
            | "Sum" >> self.each(sum_range, AsSingleton(counts))
        )


def look_up_words(
    partition: Part, vocabulary: Part, how: Splitter, lowercase: bool, out: Writer
) -> Iterator[Part]:
    """Words outside the vocabulary go before distances are taken, as in the authors' code."""
    chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
    words, offsets = split_words(chunks, how, lowercase)
    known = column(vocabulary.table("words"), "word")
    ids = np.asarray(pc.index_in(words, known).fill_null(END))
    kept = (ids != END) | np.asarray(pc.equal(words, LINE_END))
    ids_of_chunks = Ragged(np.concatenate([[0], np.cumsum(kept)])[offsets], ids[kept])

    documents = partition.table("chunks")
    training = numbers(documents, "split") == Split.TRAIN
    text = expand(Ragged.of(column(documents, "chunks")), ids_of_chunks, training)
    stream = np.insert(text.values, text.offsets, END)
    words = int(np.count_nonzero(stream != END))
    yield partition.holding(out.table("ids", tables.WORD_IDS, stream), ids=len(stream), words=words)


def form_groups(partitions: list[Part], mix: Mix) -> Iterator[tuple[list[Part], int]]:
    """Each of one batch and one origin. With weights, also how many parts each count is worth."""
    scales = scales_of(partitions, "words", mix)
    for batch, origin in dict.fromkeys((part.batch, part.origin) for part in partitions):
        scale = max(1, round(scales[origin] * WHOLE_SCALE)) if mix.weights else 0
        group, size = [], 0
        for partition in (p for p in partitions if (p.batch, p.origin) == (batch, origin)):
            if group and size + partition.counters["ids"] > GROUP_WORDS:
                yield group, scale
                group, size = [], 0
            group.append(partition)
            size += partition.counters["ids"]
        yield group, scale


def join_group(
    task: tuple[list[Part], int], vocabulary: Part, window: int, out: Writer
) -> Iterator[Part]:
    """The group's ids, once for each range of rows.

    Rare words have the most cells, so they go first and leave no long task for the end.
    """
    group, scale = task
    stream, size = np.empty(sum(part.counters["ids"] for part in group), np.int32), 0
    counts = np.zeros(vocabulary.counters["vocabulary"] + 1, np.int64)
    for ids in (numbers(partition.table("ids"), "id") for partition in group):
        stream[size : (size := size + len(ids))] = ids
        counts += np.bincount(ids - END, minlength=len(counts))
    files = out.table("ids", tables.WORD_IDS, stream) if len(group) > 1 else group[0].files
    for start, end in reversed(ranges_to_count(counts[1:], window)):
        yield group[0].holding(files, start=start, end=end, scale=scale)


def count_range(group: Part, window: int, out: Writer) -> Iterator[Part]:
    start, end, scale = (group.counters[name] for name in ("start", "end", "scale"))
    rows = count_rows(numbers(group.table("ids"), "id"), start, end, window, scale or 1)
    unit = unit_of(window) * (WHOLE_SCALE if scale else 1)
    part = _write(rows, tables.COOCCURRENCE.with_metadata({"unit": str(unit)}), out)
    yield replace(group, files=part.files, counters=part.counters | {"start": start, "end": end})


def plan_sums(counts: list[Part], _: Writer) -> Iterator[Part]:
    """The ranges of the result. Those of a single group serve as they are."""
    edges = [(part.counters["start"], part.counters["end"]) for part in counts]
    if sum(start == 0 for start, _ in edges) > 1:
        cells = np.zeros(max(end for _, end in edges), np.int64)
        for part, (start, end) in zip(counts, edges, strict=True):
            cells[start:end] += Ragged.of(column(part.table("cooccurrence"), "contexts")).lengths
        edges = ranges_to_sum(cells)
    return (Part(index=start, counters={"end": end}) for start, end in edges)


def sum_range(rows: Part, counts: list[Part], out: Writer) -> Iterator[Part]:
    start, end = rows.index, rows.counters["end"]
    within = [p for p in counts if p.counters["start"] < end and start < p.counters["end"]]
    if len(within) == 1:
        yield Part(index=start).holding(within[0].files, cells=within[0].counters["cells"])
    else:
        total = sum_rows((Rows.of(part.table("cooccurrence")) for part in within), start, end)
        yield _write(total, within[0].table("cooccurrence").schema, out)


def _write(rows: Rows, schema: pa.Schema, out: Writer) -> Part:
    contexts, weights = (Ragged(rows.offsets, v).as_lists() for v in (rows.contexts, rows.weights))
    files = out.table("cooccurrence", schema, rows.words, contexts, weights)
    return Part(index=rows.start).holding(files, cells=rows.cells)
