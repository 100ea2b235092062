"""The `ngrams` stage: the runs of words that recur, with their counts."""

from collections.abc import Iterator

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.arrow import tables
from ...schemas.config.settings import Ngrams
from ...schemas.workspace.artifacts import Part
from ..engine.steps import BeamCollection, StageTransform
from ..engine.store import PartWriter, Store
from ..engine.sums import SumCounts, write_counts
from ..text.kernels.arrays import column, pc
from ..text.words.lines import UNKNOWN_WORD, ids_of, spellings_of


class CountNgrams(StageTransform):
    """Takes lines, and gives one part of `ngrams` for each range of their hashes."""

    name = "ngrams"

    def __init__(self, settings: Ngrams, store: Store):
        super().__init__(store)
        self.settings = settings

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        orders = range(2, self.settings.longest + 1)
        return (
            input_or_inputs
            | "Take ids" >> beam.Map(Part.only, "ids", "spellings")
            | "Orders" >> beam.FlatMap(lambda part: [(part, order) for order in orders])
            | "Count" >> self.each(count_ngrams)
            | "Sum" >> SumCounts(self)
            | "Spread" >> beam.FlatMap(lambda ranges: ranges)
            | "Keep" >> self.each(keep_common, self.settings.min_count)
        )


def count_ngrams(task: tuple[Part, int], out: PartWriter) -> Iterator[Part]:
    """Counts the n-grams of one order that have no line end and no unknown word in them."""
    partition, order = task
    ids = ids_of(partition)
    spellings = spellings_of(partition)
    is_known = (ids >= 0) & (ids != pc.index(spellings, UNKNOWN_WORD).as_py())
    known_before = np.concatenate([[0], np.cumsum(is_known, dtype=np.int32)])
    starts = np.flatnonzero(known_before[order:] - known_before[:-order] == order)
    words = (spellings.take(ids[starts + offset]) for offset in range(order))
    ngrams = pc.binary_join_element_wise(*words, pa.scalar(" ", spellings.type))
    yield partition.with_files(write_counts(ngrams, np.ones(len(ngrams), np.int64), out))


def keep_common(counts: Part, min_count: int, out: PartWriter) -> Iterator[Part]:
    table = counts.table("counts")
    kept = table.filter(pc.greater_equal(table["count"], min_count))
    kept = kept.sort_by([("count", "descending"), ("key", "ascending")])
    files = out.table("ngrams", tables.NGRAMS, column(kept, "key"), column(kept, "count"))
    yield counts.with_files(files, ngrams=len(kept), rare_ngrams=len(table) - len(kept))
