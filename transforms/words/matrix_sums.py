"""Sums the co-occurrence matrices of many groups of partitions, a range of rows at a time.

A matrix is the parts that share a `batch`, which is their layer, and an `index`. Each has the rows
from its counter `start` to `end`. Matrices are summed in two rounds, so that no task reads all.
"""

from collections.abc import Iterator
from dataclasses import replace

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter
from ..text.kernels.arrays import Ragged, numbers
from ..text.words.cooccurrence import CooccurrenceRows, ranges_to_sum, sum_rows

FAN_IN = 64  # the matrices that the first round sums into one


class SumMatrices(beam.PTransform):
    """Gives each layer's sum, as one part of `cooccurrence` rows for each range of words."""

    def __init__(self, stage: StageTransform):
        super().__init__()
        self.stage = stage

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        sums = self._sum(input_or_inputs, "neighbours", FAN_IN)
        return self._sum(sums, "layers", None) | beam.Map(_as_output)

    def _sum(self, parts: BeamCollection, label: str, fan_in: int | None) -> BeamCollection:
        def position(part: Part) -> tuple[int, int]:
            return part.batch, part.index // fan_in if fan_in else 0

        planned = (
            parts
            | f"Gather {label}" >> Gather(position)
            | f"Order {label}" >> beam.Map(lambda parts: (position(parts[0]), _in_order(parts)))
            | f"Plan {label}" >> self.stage.each(plan_sums)
        )
        whole = planned | f"Whole {label}" >> beam.Filter(_is_summed)
        tasks = planned | f"Tasks of {label}" >> beam.Filter(lambda part: not _is_summed(part))
        summed = tasks | f"Sum {label}" >> self.stage.each(sum_matrix_range)
        return (whole, summed) | f"All {label}" >> beam.Flatten()


def matrix_part(position: Part, rows: CooccurrenceRows, metadata: dict, out: PartWriter) -> Part:
    """Its file of `sizes` lets the sums be planned without reading the cells."""
    contexts = Ragged(rows.offsets, rows.contexts)
    weights = Ragged(rows.offsets, rows.weights).as_lists()
    schema = tables.COOCCURRENCE.set(2, pa.field("weights", weights.type)).with_metadata(metadata)
    files = out.table("cooccurrence", schema, rows.words, contexts.as_lists(), weights)
    files |= out.table("sizes", tables.FREQUENCIES, contexts.lengths)
    end = rows.start + len(rows.words)
    return position.with_files(files, cells=rows.cells, start=rows.start, end=end)


def plan_sums(task: tuple[tuple[int, int], list[Part]], _: PartWriter) -> Iterator[Part]:
    """Divides the rows into ranges, each with the files that overlap it."""
    (layer, number), parts = task
    if parts[0].index == parts[-1].index:  # One matrix is its own sum.
        yield from (replace(part, index=number) for part in parts)
        return
    spans = [(part.counters["start"], part.counters["end"]) for part in parts]
    cells = np.zeros(max(end for _, end in spans), np.int64)
    for part, (start, end) in zip(parts, spans, strict=True):
        cells[start:end] += numbers(part.table("sizes"), "count")
    for start, end in ranges_to_sum(cells):
        overlapping = [
            part.files["cooccurrence"]
            for part, (low, high) in zip(parts, spans, strict=True)
            if low < end and start < high
        ]
        files = {str(name): file for name, file in enumerate(overlapping)}
        yield Part(layer, index=number).with_files(files, start=start, end=end)


def sum_matrix_range(task: Part, out: PartWriter) -> Iterator[Part]:
    counts = [CooccurrenceRows.of(task.table(name)) for name in task.files]
    total = sum_rows(counts, task.counters["start"], task.counters["end"])
    yield matrix_part(task, total, task.table("0").schema.metadata, out)


def _in_order(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: (part.index, part.counters["start"]))


def _is_summed(part: Part) -> bool:
    return "cells" in part.counters


def _as_output(part: Part) -> Part:
    counter = "later_cells" if part.batch else "cells"  # a cell may occur in several layers
    position = Part(part.batch, index=part.counters["start"])
    files = {"cooccurrence": part.files["cooccurrence"]}
    return position.with_files(files, **{counter: part.counters["cells"]})
