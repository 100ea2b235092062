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
from ..engine.steps import BeamCollection, Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of
from ..text.tokenizers.tokenizer import TextTokenizer

RANGE_ROWS = 1 << 19

# A half-open range of ids of the previous token, and the parts whose rows in it are to be summed.
SumTask = tuple[tuple[int, int], list[Part]]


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
            | "Count" >> self.each(count_histories, end_id, self.order)
            | "Gather" >> Gather()
            | "Plan ranges" >> beam.FlatMap(plan_ranges)
            | "Sum" >> self.each(sum_histories)
        )


def _end_of_text_id(tokenizer_part: Part) -> int:
    return TextTokenizer.of(tokenizer_part).for_language_model().id("sep")


def count_histories(shard: Part, end_id: int, order: int, out: PartWriter) -> Iterator[Part]:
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
    files |= out.table("rows", tables.FREQUENCIES, np.bincount(columns[0]))
    yield shard.with_files(files)


def plan_ranges(parts: list[Part]) -> Iterator[SumTask]:
    """Divides the ids of the previous token into ranges of about `RANGE_ROWS` rows."""
    rows_per_token = np.zeros(1, np.int64)
    for part in parts:
        row_counts = numbers(part.table("rows"), "count")
        rows_per_token = np.pad(rows_per_token, (0, max(0, len(row_counts) - len(rows_per_token))))
        rows_per_token[: len(row_counts)] += row_counts
    rows_before = offsets_of(rows_per_token)
    cuts = np.searchsorted(rows_before, range(0, rows_before[-1], RANGE_ROWS))
    boundaries = np.unique([0, *cuts, len(rows_per_token)])
    for token_range in pairwise(boundaries.tolist()):
        yield token_range, parts


def sum_histories(task: SumTask, out: PartWriter) -> Iterator[Part]:
    token_range, parts = task
    slices = []
    for part in parts:
        table = part.table("histories")
        start, end = np.searchsorted(numbers(table, "back_1"), np.array(token_range, np.uint32))
        slices.append(table.take(np.arange(start, end)))
    table = pa.concat_tables(slices)
    *columns, counts = (numbers(table, name) for name in table.column_names)
    if len(slices) > 1:
        columns, counts = _sum_equal_rows(columns, counts)
    files = out.table("histories", table.schema, *columns, counts)
    yield Part(index=token_range[0]).with_files(files, ngrams=len(counts), tokens=counts.sum())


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

    This is a radix sort that is faster than `lexsort`. Each pass packs as many columns as fit into
    one 64-bit key, whose low bits hold the row's position and so make the pass stable.
    """
    positions = np.arange(len(columns[0]), dtype=np.uint64)
    position_bits = len(positions).bit_length()
    column_bits = max(int(values.max(initial=1)) for values in columns).bit_length()
    columns_per_pass = (64 - position_bits) // column_bits
    order = positions
    for end in range(len(columns), 0, -columns_per_pass):
        keys = np.zeros(len(positions), np.uint64)
        for values in columns[max(0, end - columns_per_pass) : end]:
            keys <<= column_bits
            keys |= values
        if order is not positions:
            keys = keys[order.view(np.int64)]
        keys <<= position_bits
        keys |= positions
        keys.sort()
        order = order[(keys & ((1 << position_bits) - 1)).view(np.int64)]
    return order.view(np.int64)
