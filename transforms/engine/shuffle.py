"""Brings equal keys of all partitions together, in tasks that each read few files.

If every range read every partition, the reads would grow with the square of the corpus. So many
partitions are first merged in groups, into files that each hold only some of the keys.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from ...schemas.workspace.artifacts import File, Part
from ..text.kernels.arrays import numbers
from ..text.kernels.disk_shuffle import KeyRange, covering, plan_ranges, read_range, span_counters
from .steps import BeamCollection, Gather, StageTransform
from .store import PartWriter, Step

GROUP_PARTS = 64

# A range of keys, and the parts that may have rows in it.
RangeTask = tuple[KeyRange, list[Part]]
# Divides the rows of the parts' files of one name among tasks.
Planner = Callable[[list[Part], str], Iterator[RangeTask]]


def plan_tasks(parts: list[Part], name: str) -> Iterator[RangeTask]:
    """Divides the keys evenly, as suits hashes."""
    for key_range in plan_ranges(parts, name):
        if holding := covering(parts, key_range):
            yield key_range, holding


def plan_groups(parts: list[Part], name: str, plan: Planner = plan_tasks) -> Iterator[RangeTask]:
    for start in range(0, len(parts), GROUP_PARTS):
        yield from plan(parts[start : start + GROUP_PARTS], name)


class Regroup(beam.PTransform):
    """Takes one list of parts, and gives one in which few parts hold any one key."""

    def __init__(
        self,
        stage: StageTransform,
        name: str,
        merge: Step,
        *arguments: Any,
        plan: Planner = plan_tasks,
    ):
        """`merge` makes one part of a `RangeTask`'s files called `name`, with `merged_part`."""
        super().__init__()
        self.name = name
        self.merge = stage.each(merge, *arguments)
        self.plan = plan

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        few = input_or_inputs | "Few" >> beam.FlatMap(_if_few)
        tasks = input_or_inputs | beam.FlatMap(_plan_merges, self.name, self.plan)
        return (few, tasks | "Merge" >> self.merge) | beam.Flatten() | Gather()


def _if_few(parts: list[Part]) -> list[Part]:
    return parts if len(parts) <= GROUP_PARTS else []


def _plan_merges(parts: list[Part], name: str, plan: Planner) -> Iterator[RangeTask]:
    return plan_groups([] if _if_few(parts) else parts, name, plan)


def merged_part(task: RangeTask, files: dict[str, File], **counters: int) -> Part:
    """The merged parts sort by their group, and within that by their keys."""
    key_range, [first, *_] = task
    position = Part(first.batch, f"{first.source} {first.index:012}", index=key_range[0])
    return position.with_files(files, **span_counters(key_range), **counters)


def merge_sorted(task: RangeTask, name: str, by: str, out: PartWriter) -> Iterator[Part]:
    """A `row` counts from its part's counter `first`, which is 0 in the merged part."""
    key_range, parts = task
    slices = list(read_range(parts, name, key_range, by))
    table = pa.concat_tables(slices).unify_dictionaries()
    if "row" in table.column_names:
        rows = pa.array(corpus_numbers(table, slices, parts))
        table = table.set_column(table.column_names.index("row"), "row", rows)
    table = table.take(np.argsort(numbers(table, by), kind="stable"))
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    yield replace(merged_part(task, out.whole(name, table), first=0), notes=notes)


def corpus_numbers(joined: pa.Table, slices: list[pa.Table], partitions: list[Part]) -> np.ndarray:
    """The corpus-wide number of each `row` of a table that joins one slice of each partition."""
    firsts = [part.counters["first"] for part in partitions]
    return numbers(joined, "row") + np.repeat(firsts, [len(table) for table in slices])
