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
from ..schemas.settings import Cooccurrence, Mix
from .steps import Gather, Stage
from .store import Store, Writer
from .text.arrays import Ragged, column
from .text.lines import END, GAP, ids_of
from .text.mixing import scales_of
from .text.pairs import Rows, count_rows, ranges_to_count, ranges_to_sum, sum_rows, weights_of

# Partitions are counted together up to this many words. Fewer groups leave less to sum.
GROUP_WORDS = 32 << 20
WHOLE_SCALE = 1024  # a source's weight is rounded to so many parts


class CountCooccurrences(Stage):
    """Lines in, one part of `cooccurrence` rows for each range of words out."""

    name = "cooccurrence"

    def __init__(self, settings: Cooccurrence, store: Store, mix: Mix | None = None):
        super().__init__(store)
        self.settings, self.mix = settings, mix or Mix()

    def expand(self, input_or_inputs: Any) -> Any:
        counts = (
            input_or_inputs
            | "Gather partitions" >> Gather()
            | "Form groups" >> beam.FlatMap(form_groups, self.mix)
            | "Join" >> self.each(join_group, self.settings.window)
            | "Count" >> self.each(count_range, self.settings)
            | "Gather ranges" >> Gather()
        )
        return (
            counts
            | "Plan sums" >> self.each(plan_sums)
            | "Sum" >> self.each(sum_range, AsSingleton(counts))
        )


def form_groups(partitions: list[Part], mix: Mix) -> Iterator[tuple[list[Part], int]]:
    """Each of one batch and one origin. With weights, also how many parts each count is worth."""
    scales = scales_of(partitions, "words", mix)
    for batch, origin in dict.fromkeys((part.batch, part.origin) for part in partitions):
        scale = max(1, round(scales[origin] * WHOLE_SCALE)) if mix.weights else 0
        group, size = [], 0
        for partition in (p for p in partitions if (p.batch, p.origin) == (batch, origin)):
            if group and size + _length(partition) > GROUP_WORDS:
                yield group, scale
                group, size = [], 0
            group.append(partition)
            size += _length(partition)
        yield group, scale


def _length(partition: Part) -> int:
    """No less than the number of its ids."""
    return partition.files["ids"].size // 4


def join_group(task: tuple[list[Part], int], window: int, out: Writer) -> Iterator[Part]:
    """The group's ids, once for each range of rows.

    Words outside the vocabulary go before distances are taken, as in the code of GloVe's authors.
    Rare words have the most cells, so they go first and leave no long task for the end.
    """
    group, scale = task
    stream, size = np.empty(sum(map(_length, group)), np.int32), 0
    counts = np.zeros(len(group[0].table("words")) + 1, np.int64)
    for ids in (ids[ids != GAP] for ids in map(ids_of, group)):
        stream[size : (size := size + len(ids))] = ids
        counts += np.bincount(ids - END, minlength=len(counts))
    files = out.table("ids", tables.WORD_IDS, stream[:size])
    for start, end in reversed(ranges_to_count(counts[1:], window)):
        yield group[0].holding(files, start=start, end=end, scale=scale)


def count_range(group: Part, settings: Cooccurrence, out: Writer) -> Iterator[Part]:
    start, end, scale = (group.counters[name] for name in ("start", "end", "scale"))
    by_distance, unit = weights_of(settings)
    sides = 2 if settings.sides == "apart" else 1
    rows = count_rows(ids_of(group), start, end, by_distance * (scale or 1), sides)
    about = {"unit": str(unit * (WHOLE_SCALE if scale else 1)), "sides": str(sides)}
    part = _write(rows, tables.COOCCURRENCE.with_metadata(about), out)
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
