"""Divides a step's rows among workers and micro-batches, and loads them a step ahead."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ...schemas.methods.neural import NeuralSettings
from ..job import Job
from .batches import Batch, BatchSource, Groups


@dataclass
class LoadedStep:
    """A `BatchSource` that has the batches of one step at hand."""

    source: BatchSource
    batches: dict[range, Any]
    tokens: int  # of this worker. It is 0 where the batches are a task's items
    seconds_waited: float = 0.0

    def __len__(self) -> int:
        return len(self.source)

    def batch(self, rows: range) -> Batch:
        return self.batches[rows] if rows in self.batches else self.source.batch(rows)


class Loader:
    """While one step runs, a thread reads the next one's batches."""

    def __init__(self, job: Job[NeuralSettings], examples: BatchSource, loads_ahead: bool):
        self._job = job
        self._examples = examples
        self._last_step_ahead = job.settings.steps if loads_ahead else 0
        self._thread = ThreadPoolExecutor(1, "textmill-loader")
        self._next: Future[LoadedStep] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def step(self, step: int) -> LoadedStep:
        """The steps must be asked for in their order."""
        started = time.perf_counter()
        loaded = self._next.result() if self._next else self._read(step)
        loaded.seconds_waited = time.perf_counter() - started
        has_next = step < self._last_step_ahead
        self._next = self._thread.submit(self._read, step + 1) if has_next else None
        return loaded

    def _read(self, step: int) -> LoadedStep:
        batches: dict[range, Any] = {}

        def read(rows: range) -> Batch:
            if rows not in batches:
                batches[rows] = self._examples.batch(rows)
            return batches[rows]

        size = self._job.settings.batch
        shares = _micro_batches(self._job, read, (step - 1) * size, size)
        layouts = [batch.layout for batch in shares if isinstance(batch, Batch)]
        tokens = sum(int(layout.lengths.sum()) for layout in layouts if layout.rows)
        return LoadedStep(self._examples, batches, tokens)


def micro_batches(
    job: Job[NeuralSettings], examples: BatchSource, start: int = 0, size: int | None = None
) -> Iterator[Batch]:
    """This worker's share of `size` rows from `start`, or of all rows, in micro-batches.

    Workers communicate in each micro-batch, so those with fewer make up the number with blanks.
    """
    size = len(examples) if size is None else size
    return _micro_batches(job, lru_cache(2)(examples.batch), start, size)


def micro_batch_rows(job: Job[NeuralSettings], start: int, size: int) -> Iterator[range]:
    """Every worker gets equally many ranges, so a worker's last one may be empty."""
    group = job.process_group
    micro_batch = job.settings.micro_batch
    share_start = start + size * group.rank // group.size
    share_end = start + size * (group.rank + 1) // group.size
    largest_share = math.ceil(size / group.size)
    for row in range(share_start, share_start + largest_share, micro_batch):
        yield range(row, min(share_end, row + micro_batch))


def _micro_batches(
    job: Job[NeuralSettings], read: Callable[[range], Batch], start: int, size: int
) -> Iterator[Batch]:
    for rows in micro_batch_rows(job, start, size):
        batch = read(rows) if rows else read(range(start, start + 1)).blank()
        if rows and isinstance(batch, Batch):  # A fine-tuning task's batch is a list of items.
            groups = _groups(read, rows, range(start, start + size), job.settings.group_size)
            batch = batch._replace(layout=batch.layout._replace(rows=rows, groups=groups))
        yield batch


def _groups(
    read: Callable[[range], Batch], rows: range, all_rows: range, group_size: int
) -> Groups | None:
    """The groups that `rows` belong to.

    Groups divide `all_rows`, the whole step or held-out stream, so they do not depend on the
    workers or the micro-batches.
    """
    if not group_size:
        return None
    group_of_row = (np.array(rows) - all_rows.start) // group_size
    indices, index_of_row = np.unique(group_of_row, return_inverse=True)
    starts = (indices * group_size).tolist()
    return Groups(index_of_row, [read(all_rows[start : start + group_size]) for start in starts])
