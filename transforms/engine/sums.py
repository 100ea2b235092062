"""Sums the partitions' counts by string, with no more than one range of them in memory."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.workspace.artifacts import File, Part
from ...schemas.workspace.compaction import layers_of
from ..text.kernels.arrays import Ragged, column, numbers
from ..text.kernels.disk_shuffle import bucket_order, plan_ranges, read_range
from ..text.kernels.distinct import hash_strings, number_distinct
from .steps import Gather, StageTransform
from .store import PartWriter

SMALL_LAYER_BYTES = 1 << 20


class SumCounts(beam.PTransform):
    """Parts with `counts` in. Out, one list of parts in whose `counts` each key stands once."""

    def __init__(self, stage: StageTransform, base: int | None = None):
        """The batches after `base` are first summed apart, so the sum of the others stands."""
        super().__init__()
        self.stage, self.base = stage, base

    def expand(self, input_or_inputs: Any) -> Any:
        sums = input_or_inputs | "Gather" >> Gather()
        for name, base in [("layers", self.base)] * (self.base is not None) + [("all", None)]:
            sums = (
                sums
                | f"Plan {name}" >> beam.FlatMap(plan_sums, base)
                | f"Sum {name}" >> self.stage.each(sum_counts)
                | f"Gather {name}" >> Gather()
            )
        return sums


def plan_sums(parts: list[Part], base: int | None) -> Iterator[tuple[tuple[int, int], list[Part]]]:
    for layer in layers_of(parts, lambda part: part.files["counts"].size, base, SMALL_LAYER_BYTES):
        yield from ((edges, layer) for edges in plan_ranges(layer, "counts"))


def write_counts(keys: pa.Array, counts: np.ndarray, out: PartWriter) -> dict[str, File]:
    """Each key once, with the sum of its counts, unless that is 0."""
    distinct, ids = number_distinct(Ragged.of(keys))
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, ids, counts)
    buckets, order = bucket_order(hash_strings(Ragged.of(distinct)))
    buckets, order = buckets[sums[order] > 0], order[sums[order] > 0]
    return out.table("counts", tables.COUNTS, buckets, distinct.take(order), sums[order])


def sum_counts(task: tuple[tuple[int, int], list[Part]], out: PartWriter) -> Iterator[Part]:
    edges, partitions = task
    table = pa.concat_tables(read_range(partitions, "counts", edges)).combine_chunks()
    files = write_counts(column(table, "key"), numbers(table, "count"), out)
    yield Part(partitions[0].batch, index=edges[0], files=files)
