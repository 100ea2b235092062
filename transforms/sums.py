"""Sums the partitions' counts by string, with no more than one range of them in memory."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ..schemas import tables
from ..schemas.artifacts import File, Part
from .steps import Gather, Stage
from .store import Writer
from .text.arrays import Ragged, column, numbers
from .text.distinct import hash_strings, number_distinct
from .text.ranges import bucket_order, plan_ranges, read_range


class SumCounts(beam.PTransform):
    """Parts with `counts` in. Out, one list of parts in whose `counts` each key stands once."""

    def __init__(self, stage: Stage):
        super().__init__()
        self.stage = stage

    def expand(self, input_or_inputs: Any) -> Any:
        partitions = input_or_inputs | "Gather" >> Gather()
        return (
            partitions
            | "Plan ranges" >> beam.FlatMap(plan_ranges, "counts")
            | "Sum" >> self.stage.each(sum_counts, AsSingleton(partitions))
            | "Gather ranges" >> Gather()
        )


def write_counts(keys: pa.Array, counts: np.ndarray, out: Writer) -> dict[str, File]:
    """Each key once, with the sum of its counts, unless that is 0."""
    distinct, ids = number_distinct(Ragged.of(keys))
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, ids, counts)
    buckets, order = bucket_order(hash_strings(Ragged.of(distinct)))
    buckets, order = buckets[sums[order] > 0], order[sums[order] > 0]
    return out.table("counts", tables.COUNTS, buckets, distinct.take(order), sums[order])


def sum_counts(edges: tuple[int, int], partitions: list[Part], out: Writer) -> Iterator[Part]:
    table = pa.concat_tables(read_range(partitions, "counts", edges)).combine_chunks()
    files = write_counts(column(table, "key"), numbers(table, "count"), out)
    yield Part(index=edges[0], files=files)
