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
from ..engine.steps import Gather, StageTransform
from ..engine.store import PartWriter, Store
from ..text.kernels.arrays import Ragged, column, numbers, offsets_of
from ..text.tokenizers.tokenizer import TextTokenizer

RANGE_ROWS = 1 << 19


class CountHistories(StageTransform):
    """`(shards, tokenizer)` in. Out, one part of `histories` for each range."""

    name = "ngrams"

    def __init__(self, settings: Order, store: Store):
        super().__init__(store)
        self.order = max(2, settings.order)

    def expand(self, input_or_inputs: Any) -> Any:
        shards, tokenizer = input_or_inputs
        end = AsSingleton(tokenizer | "Find the end" >> beam.Map(_end_of))
        return (
            shards
            | "Take tokens" >> beam.Map(Part.only, "shard")
            | "Count" >> self.each(count_histories, end, self.order)
            | "Gather" >> Gather()
            | "Plan ranges" >> beam.FlatMap(plan_ranges)
            | "Sum" >> self.each(sum_histories)
        )


def _end_of(tokenizer: Part) -> int:
    return TextTokenizer.of(tokenizer).predicting().id("sep")


def count_histories(shard: Part, end: int, order: int, out: PartWriter) -> Iterator[Part]:
    table = shard.table("shard")
    documents = Ragged.of(column(table, "tokens"))
    is_training = numbers(table, "split") == Split.TRAIN
    tokens = documents.values[is_training.repeat(documents.lengths)]
    lengths = documents.lengths[is_training]
    tokens = np.insert(tokens, np.cumsum(lengths[lengths > 0]), end)
    history = [np.roll(tokens, 1)]
    while len(history) < order - 1:
        history.append(np.where(history[0] == end, np.uint32(end), np.roll(history[-1], 1)))
    *columns, counts = _summed([*history, tokens], None)
    files = out.table("histories", tables.histories(order), *columns, counts)
    yield shard.holding(files | out.table("rows", tables.FREQUENCIES, np.bincount(columns[0])))


def plan_ranges(parts: list[Part]) -> Iterator[tuple[tuple[int, int], list[Part]]]:
    rows = np.zeros(1, np.int64)
    for own in (numbers(part.table("rows"), "count") for part in parts):
        rows = np.pad(rows, (0, max(0, len(own) - len(rows))))
        rows[: len(own)] += own
    before = offsets_of(rows)
    edges = np.unique([0, *np.searchsorted(before, range(0, before[-1], RANGE_ROWS)), len(rows)])
    yield from ((each, parts) for each in pairwise(edges.tolist()))


def sum_histories(task: tuple[tuple[int, int], list[Part]], out: PartWriter) -> Iterator[Part]:
    edges, found = task[0], []
    for table in (part.table("histories") for part in task[1]):
        start, end = np.searchsorted(numbers(table, "back_1"), np.array(edges, np.uint32))
        found.append(table.take(np.arange(start, end)))
    table = pa.concat_tables(found)
    *columns, counts = (numbers(table, name) for name in table.column_names)
    *columns, counts = _summed(columns, counts) if len(found) > 1 else [*columns, counts]
    files = out.table("histories", table.schema, *columns, counts)
    yield Part(index=edges[0]).holding(files, ngrams=len(counts), tokens=counts.sum())


def _summed(columns: Sequence[np.ndarray], counts: np.ndarray | None) -> list[np.ndarray]:
    """The distinct rows in order, and last the sums of their counts."""
    order = _order_of(columns)
    columns, is_first = [own[order] for own in columns], np.arange(len(order)) == 0
    for own in columns:
        is_first[1:] |= own[1:] != own[:-1]
    edges = np.append(np.flatnonzero(is_first), len(order))
    sums = np.diff(edges if counts is None else offsets_of(counts[order])[edges])
    return [*(own[edges[:-1]] for own in columns), sums]


def _order_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """As `lexsort`, but sooner: as many columns as fit go into one number with the place."""
    places = order = np.arange(len(columns[0]), dtype=np.uint64)
    low, bits = len(places).bit_length(), max(int(c.max(initial=1)) for c in columns).bit_length()
    for end in range(len(columns), 0, -(each := (64 - low) // bits)):
        keys = np.zeros(len(places), np.uint64)
        for own in columns[max(0, end - each) : end]:
            keys <<= bits
            keys |= own
        keys = (keys if order is places else keys[order.view(np.int64)]) << low | places
        keys.sort()
        order = order[(keys & (1 << low) - 1).view(np.int64)]
    return order.view(np.int64)
