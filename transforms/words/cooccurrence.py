"""The `cooccurrence` stage: how often, and how near, each word stands to each other."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.config.refresh import Kept
from ...schemas.config.settings import Cooccurrence, Mix
from ...schemas.workspace.artifacts import Part
from ...schemas.workspace.compaction import layers_of
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column
from ..text.masking.mixing import scales_of
from ..text.words.cooccurrence import (
    Rows,
    count_rows,
    ranges_to_count,
    ranges_to_sum,
    sum_rows,
    weights_of,
)
from ..text.words.lines import END, GAP, ids_of

# Partitions are counted together up to this many words. Fewer groups leave less to sum.
GROUP_WORDS = 32 << 20
SMALL_LAYER_WORDS = 1 << 18
WHOLE_SCALE = 1024  # a source's weight is rounded to so many parts


class CountCooccurrences(StageTransform):
    """Lines in, one part of `cooccurrence` rows for each range of words out.

    Within a generation, later batches are counted into layers of their own, whose sum is the
    matrix. A part's `batch` is the number of its layer.
    """

    name = "cooccurrence"

    def __init__(
        self, settings: Cooccurrence, store: Store, mix: Mix | None = None, kept: Kept | None = None
    ):
        super().__init__(store)
        self.settings, self.mix = settings, mix or Mix()
        self.base = kept.batch if kept and not self.mix.weights else None

    def expand(self, input_or_inputs: Any) -> Any:
        return (
            input_or_inputs
            | "Gather partitions" >> Gather()
            | "Form groups" >> beam.FlatMap(form_groups, self.mix, self.base)
            | "Join" >> self.each(join_group, self.settings.window)
            | "Count" >> self.each(count_range, self.settings)
            | "Gather layers" >> Gather(lambda part: part.batch)
            | "Plan sums" >> self.each(plan_sums)
            | "Sum" >> self.each(sum_range)
        )


class Group(NamedTuple):
    place: Part  # its layer as the batch, and its number there as the index
    partitions: list[Part]
    scale: int  # with weights, how many parts each count is worth


def form_groups(partitions: list[Part], mix: Mix, base: int | None) -> Iterator[Group]:
    """Each of one layer and one origin."""
    scales = scales_of(partitions, "words", mix)
    for number, layer in enumerate(layers_of(partitions, _length, base, SMALL_LAYER_WORDS)):
        groups, size = list[list[Part]](), 0
        for part in sorted(layer, key=lambda part: part.origin):
            size += _length(part)
            if not groups or size > GROUP_WORDS or groups[-1][0].origin != part.origin:
                groups.append([])
                size = _length(part)
            groups[-1].append(part.only("ids"))
        for index, group in enumerate(groups):
            scale = max(1, round(scales[group[0].origin] * WHOLE_SCALE)) if mix.weights else 0
            yield Group(Part(number, index=index), group, scale)


def _length(partition: Part) -> int:
    """No less than the number of its ids."""
    return partition.files["ids"].size // 4


def join_group(group: Group, window: int, out: PartWriter) -> Iterator[Part]:
    """The group's ids, once for each range of rows.

    Words outside the vocabulary go before distances are taken, as in the code of GloVe's authors.
    Rare words have the most cells, so they go first and leave no long task for the end.
    """
    stream, size = np.empty(sum(map(_length, group.partitions)), np.int32), 0
    counts = np.zeros(2, np.int64)
    for ids in (ids[ids != GAP] for ids in map(ids_of, group.partitions)):
        stream[size : (size := size + len(ids))] = ids
        own = np.bincount(ids - END, minlength=len(counts))
        counts = own + np.pad(counts, (0, len(own) - len(counts)))
    files = out.table("ids", tables.WORD_IDS, stream[:size])
    for start, end in reversed(ranges_to_count(counts[1:], window)):
        yield group.place.holding(files, start=start, end=end, scale=group.scale)


def count_range(group: Part, settings: Cooccurrence, out: PartWriter) -> Iterator[Part]:
    start, end, scale = (group.counters[name] for name in ("start", "end", "scale"))
    by_distance, unit = weights_of(settings)
    sides = 2 if settings.sides == "apart" else 1
    rows = count_rows(ids_of(group), start, end, by_distance * (scale or 1), sides)
    about = {"unit": str(unit * (WHOLE_SCALE if scale else 1)), "sides": str(sides)}
    part = _write(rows, tables.COOCCURRENCE.with_metadata(about), out)
    yield replace(group, files=part.files, counters=part.counters | {"start": start, "end": end})


def plan_sums(counts: list[Part], _: PartWriter) -> Iterator[Part]:
    """The ranges of a layer, each with the counts that reach it. A single group's serve as is."""
    edges = spans = [(part.counters["start"], part.counters["end"]) for part in counts]
    if sum(start == 0 for start, _ in spans) > 1:
        cells = np.zeros(max(end for _, end in spans), np.int64)
        for part, (start, end) in zip(counts, spans, strict=True):
            cells[start:end] += Ragged.of(column(part.table("cooccurrence"), "contexts")).lengths
        edges = ranges_to_sum(cells)
    for start, end in edges:
        within = [at for at, span in enumerate(spans) if span[0] < end and start < span[1]]
        files = {str(n): counts[at].files["cooccurrence"] for n, at in enumerate(within)}
        whole = [spans[at] for at in within] == [(start, end)]
        known = {"cells": counts[within[0]].counters["cells"]} if whole else {}
        yield Part(counts[0].batch, index=start).holding(files, end=end, **known)


def sum_range(rows: Part, out: PartWriter) -> Iterator[Part]:
    if "cells" in rows.counters:
        total = Part().holding({"cooccurrence": rows.files["0"]}, cells=rows.counters["cells"])
    else:
        counts = (Rows.of(rows.table(name)) for name in rows.files)
        total = _write(
            sum_rows(counts, rows.index, rows.counters["end"]), rows.table("0").schema, out
        )
    name = "later_cells" if rows.batch else "cells"  # a cell may stand in several layers
    yield rows.holding(total.files, **{name: total.counters["cells"]})


def _write(rows: Rows, schema: pa.Schema, out: PartWriter) -> Part:
    contexts, weights = (Ragged(rows.offsets, v).as_lists() for v in (rows.contexts, rows.weights))
    files = out.table("cooccurrence", schema, rows.words, contexts, weights)
    return Part(index=rows.start).holding(files, cells=rows.cells)
