"""Sums the partitions' counts by string, with no more than one range of them in memory."""

from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File, Part
from ...schemas.workspace.compaction import tiers_of
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.disk_shuffle import bucket_order, plan_ranges, read_range
from ..text.kernels.distinct import hash_strings, number_distinct
from .steps import BeamCollection, Gather, StageTransform
from .store import PartWriter

SMALL_LAYER_BYTES = 1 << 20

# A half-open range of hash buckets, and the parts whose counts in that range are to be summed.
SumTask = tuple[tuple[int, int], list[Part]]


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
            counts = self._sum(counts, "layers", self.base_batch)
        return self._sum(counts, "all", base_batch=None)

    def _sum(self, counts: BeamCollection, label: str, base_batch: int | None) -> BeamCollection:
        return (
            counts
            | f"Plan {label}" >> beam.FlatMap(plan_sums, base_batch)
            | f"Sum {label}" >> self.stage.each(sum_counts)
            | f"Gather {label}" >> Gather()
        )


def plan_sums(parts: list[Part], base_batch: int | None) -> Iterator[SumTask]:
    layers = tiers_of(parts, lambda part: part.files["counts"].size, base_batch, SMALL_LAYER_BYTES)
    for layer in layers:
        for bucket_range in plan_ranges(layer, "counts"):
            yield bucket_range, layer


def write_counts(keys: pa.Array, counts: np.ndarray, out: PartWriter) -> dict[str, File]:
    """Writes each key once with the sum of its counts, and leaves out those whose sum is 0."""
    distinct, ids = number_distinct(Ragged.of(keys))
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, ids, counts)
    buckets, order = bucket_order(hash_strings(Ragged.of(distinct)))
    occurs = sums[order] > 0
    order = order[occurs]
    return out.table("counts", tables.COUNTS, buckets[occurs], distinct.take(order), sums[order])


def sum_counts(task: SumTask, out: PartWriter) -> Iterator[Part]:
    bucket_range, partitions = task
    table = pa.concat_tables(read_range(partitions, "counts", bucket_range)).combine_chunks()
    files = write_counts(column(table, "key"), numbers(table, "count"), out)
    yield Part(partitions[0].batch, index=bucket_range[0], files=files)
