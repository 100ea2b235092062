"""Sums the partitions' counts by string, with no more than one range of them in memory."""

from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File, Part
from ...schemas.workspace.compaction import tiers_of
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.disk_shuffle import bucket_order, read_range
from ..text.kernels.distinct import hash_strings, number_distinct
from .shuffle import RangeTask, Regroup, merged_part, plan_groups, plan_tasks
from .steps import BeamCollection, Gather, StageTransform
from .store import PartWriter

SMALL_LAYER_BYTES = 1 << 20


class SumCounts(beam.PTransform):
    """Takes parts with `counts`, and gives one list of parts in which each key occurs once."""

    def __init__(self, stage: StageTransform, base_batch: int | None = None):
        """Batches after `base_batch` are first summed in layers, so older sums stay cached."""
        super().__init__()
        self.stage = stage
        self.base_batch = base_batch

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        counts = input_or_inputs | "Gather" >> Gather()
        if self.base_batch is not None:
            counts = self._sum(counts | beam.FlatMap(plan_layers, self.base_batch), "layers")
        counts |= Regroup(self.stage, "counts", sum_counts)
        return self._sum(counts | beam.FlatMap(plan_tasks, "counts"), "all")

    def _sum(self, tasks: BeamCollection, label: str) -> BeamCollection:
        sums = tasks | f"Sum {label}" >> self.stage.each(sum_counts)
        return sums | f"Gather {label}" >> Gather()


def plan_layers(parts: list[Part], base_batch: int) -> Iterator[RangeTask]:
    layers = tiers_of(parts, lambda part: part.files["counts"].size, base_batch, SMALL_LAYER_BYTES)
    for layer in layers:
        yield from plan_groups(layer, "counts")


def write_counts(keys: pa.Array, counts: np.ndarray, out: PartWriter) -> dict[str, File]:
    """Writes each key once with the sum of its counts, and leaves out those whose sum is 0."""
    distinct, ids = number_distinct(Ragged.of(keys))
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, ids, counts)
    buckets, order = bucket_order(hash_strings(Ragged.of(distinct)))
    occurs = sums[order] > 0
    order = order[occurs]
    return out.table("counts", tables.COUNTS, buckets[occurs], distinct.take(order), sums[order])


def sum_counts(task: RangeTask, out: PartWriter) -> Iterator[Part]:
    bucket_range, partitions = task
    table = pa.concat_tables(read_range(partitions, "counts", bucket_range)).combine_chunks()
    files = write_counts(column(table, "key"), numbers(table, "count"), out)
    yield merged_part(task, files)
