"""The `ngrams` stage of a language model: each token with the history before it, counted.

A range has all n-grams with certain tokens just before their last. Then all that smoothing needs
to know of a bigram or a longer n-gram, and of its shorter forms, lies in one range.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton

from ...schemas.arrow import tables
from ...schemas.arrow.tables import Split
from ...schemas.methods.language import Order
from ...schemas.workspace.artifacts import Part
from ..engine.shuffle import RangeTask, Regroup, merged_part
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of, read_only
from ..text.kernels.disk_shuffle import covering, read_range, span_counters, span_of
from ..text.kernels.jit import bare_kernel
from ..text.tokenizers.tokenizer import TextTokenizer

RANGE_ROWS = 1 << 19


class CountHistories(StageTransform):
    """Takes `(shards, tokenizer)`, and gives one part of `histories` for each range."""

    name = "ngrams"

    def __init__(self, settings: Order, store: Store):
        super().__init__(store)
        self.order = max(2, settings.order)

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        shards, tokenizer = input_or_inputs
        end_id = AsSingleton(tokenizer | "Find the end" >> beam.Map(_end_of_text_id))
        return (
            shards
            | "Take tokens" >> beam.Map(Part.only, "shard")
            | "Count" >> self.each(count_partition, end_id, self.order)
            | "Gather" >> Gather()
            | Regroup(self, "rows", merge_histories, plan=plan_by_rows)
            | "Plan ranges" >> beam.FlatMap(plan_by_rows, "rows")
            | "Sum" >> self.each(sum_histories)
        )


def _end_of_text_id(tokenizer_part: Part) -> int:
    return TextTokenizer.of(tokenizer_part).for_language_model().id("sep")


def count_partition(shard: Part, end_id: int, order: int, out: PartWriter) -> Iterator[Part]:
    table = shard.table("shard")
    documents = Ragged.of(column(table, "tokens"))
    is_training = numbers(table, "split") == Split.TRAIN
    tokens = documents.values[is_training.repeat(documents.lengths)]
    lengths = documents.lengths[is_training]
    tokens = np.insert(tokens, np.cumsum(lengths[lengths > 0]), end_id)

    # history[k] is the token k + 1 places back. Before a document's start it is the end token.
    history = [np.roll(tokens, 1)]
    while len(history) < order - 1:
        history.append(np.where(history[0] == end_id, np.uint32(end_id), np.roll(history[-1], 1)))
    columns, counts = _sum_equal_rows([*history, tokens], counts=None)
    files = out.table("histories", tables.lm_ngram_schema(order), *columns, counts)
    rows_per_token = np.bincount(columns[0])
    files |= out.table("rows", tables.FREQUENCIES, rows_per_token)
    yield shard.with_files(files, **span_counters((0, len(rows_per_token))))


def plan_by_rows(parts: list[Part], name: str) -> Iterator[RangeTask]:
    """Divides the ids of the previous token into ranges of about `RANGE_ROWS` rows.

    A part's file `name` counts its rows for each id of its span.
    """
    spans = [span_of(part) for part in parts]
    rows_per_token = np.zeros(max(end for _, end in spans), np.int64)
    for part, (start, end) in zip(parts, spans, strict=True):
        rows_per_token[start:end] += numbers(part.table(name), "count")
    rows_before = offsets_of(rows_per_token)
    cuts = np.searchsorted(rows_before, range(0, rows_before[-1], RANGE_ROWS))
    boundaries = np.unique([0, *cuts, max(1, len(rows_per_token))])
    for token_range in pairwise(boundaries.tolist()):
        yield token_range, covering(parts, token_range) or parts[:1]


def merge_histories(task: RangeTask, out: PartWriter) -> Iterator[Part]:
    (start, end), _ = task
    table = _summed(task)
    rows_per_token = np.bincount(numbers(table, "back_1") - start, minlength=end - start)
    files = out.whole("histories", table) | out.table("rows", tables.FREQUENCIES, rows_per_token)
    yield merged_part(task, files)


def sum_histories(task: RangeTask, out: PartWriter) -> Iterator[Part]:
    (start, _), _ = task
    table = _summed(task)
    counters = {"ngrams": len(table), "tokens": numbers(table, "count").sum()}
    yield Part(index=start).with_files(out.whole("histories", table), **counters)


def _summed(task: RangeTask) -> pa.Table:
    token_range, parts = task
    table = pa.concat_tables(read_range(parts, "histories", token_range, by="back_1"))
    if len(parts) == 1:
        return table
    *columns, counts = (numbers(table, name) for name in table.column_names)
    columns, counts = _sum_equal_rows(columns, counts)
    return pa.table([*columns, counts], schema=table.schema)


def _sum_equal_rows(
    columns: Sequence[np.ndarray], counts: np.ndarray | None
) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct rows in order, and the sums of their counts. Without counts, each is 1."""
    order = _sort_order(columns)
    columns = [values[order] for values in columns]
    is_first = np.arange(len(order)) == 0
    for values in columns:
        is_first[1:] |= values[1:] != values[:-1]
    boundaries = np.append(np.flatnonzero(is_first), len(order))
    sums = np.diff(boundaries if counts is None else offsets_of(counts[order])[boundaries])
    return [values[boundaries[:-1]] for values in columns], sums


def _sort_order(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The order of the rows by their first column, then their second, and so on.

    This is a radix sort whose digits are whole token ids. It is many times as fast as `lexsort`.
    """
    order = np.arange(len(columns[0]), dtype=np.uint32)
    spare = np.empty_like(order)
    for tokens in reversed(columns):
        cursors = np.zeros(int(tokens.max(initial=0)) + 2, np.uint32)
        _counting_sort(read_only(tokens), order, cursors, spare)
        order, spare = spare, order
    return order.astype(np.intp)


@bare_kernel
def _counting_sort(
    tokens: np.ndarray, rows: np.ndarray, cursors: np.ndarray, sorted_rows: np.ndarray
) -> None:
    """Rows with the same token keep their order."""
    for token in tokens:
        cursors[np.uint64(token + 1)] += 1
    for token in range(1, len(cursors)):
        cursors[token] += cursors[token - 1]
    for row in rows:
        sorted_rows[cursors[tokens[row]]] = row
        cursors[tokens[row]] += 1
