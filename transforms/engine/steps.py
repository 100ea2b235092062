"""The transforms that stages are built from: call a step on each element, and gather parts.

Only parts cross Beam's shuffle. A part names its files, so the data itself stays on disk.
"""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import apache_beam as beam

from ...schemas.storage.atomic import write_text
from ...schemas.workspace.artifacts import Part
from .store import SharedArguments, Step, Store, cache_entry_name

# A `PCollection`. Beam declares that `|` gives a `PValue`, which its side inputs do not accept, so
# no pipeline passes a type checker under the real name.
BeamCollection: TypeAlias = Any


class StageTransform(beam.PTransform):
    """A transform whose steps write under one name in a store."""

    name: str

    def __init__(self, store: Store):
        super().__init__()
        self.store = store

    def each(self, step: Step, *arguments: Any, holds_gil: bool = False) -> "CallStep":
        """Calls `step(element, *arguments, writer)` in parallel. Arguments may be side inputs.

        A step that is mostly Python should set `holds_gil`, so that a `Pool` gives it processes.
        """
        return CallStep(self.store, self.name, step, arguments, holds_gil)


class CallStep(beam.PTransform):
    """Calls a step on every element, through the store's cache.

    The local runner hands this transform to a `Pool` whole. Every other runner expands it.
    """

    def __init__(
        self, store: Store, stage: str, step: Step, arguments: tuple[Any, ...], holds_gil: bool
    ):
        super().__init__()
        self.store = store
        self.stage = stage
        self.step = step
        self.arguments = arguments
        self.holds_gil = holds_gil

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        # Beam pickles `call`, which therefore must not refer to this transform.
        store = self.store
        stage = self.stage
        step = self.step
        hashed: SharedArguments | None = None

        def call(element: Any, *arguments: Any) -> Iterable[Part]:
            nonlocal hashed
            shared = hashed
            if not shared or not all(map(operator.is_, arguments, shared.values)):
                shared = hashed = SharedArguments(*arguments)
            if store.artifact:
                entry = cache_entry_name(stage, step, element, shared)
                write_text(store.usage_markers(stage) / entry.replace("/", ","), "", sync=False)
            return store.call(stage, step, element, shared)

        return (
            input_or_inputs
            | beam.Reshuffle()  # or the runner would fuse all elements into one bundle
            | step.__name__ >> beam.FlatMap(call, *self.arguments)
        )


class Gather(beam.PTransform):
    """Makes one sorted list of parts for each key, or by default one list of all parts."""

    def __init__(self, key: Callable[[Part], Hashable] = lambda _: 0):
        super().__init__()
        self.key = key

    def expand(self, input_or_inputs: BeamCollection) -> BeamCollection:
        key = self.key
        return (
            input_or_inputs
            | "Key" >> beam.Map(lambda part: (key(part), part))
            | "Group" >> beam.GroupByKey()
            | "Sort" >> beam.MapTuple(lambda _, parts: sorted(parts))
        )


class Join(beam.PTransform):
    """Merges several collections into one part per partition, with all its files and counters."""

    def expand(self, input_or_inputs: Any) -> BeamCollection:
        by_partition = Gather(lambda part: (part.batch, part.source, part.index))
        return input_or_inputs | beam.Flatten() | by_partition | beam.Map(_merge_parts)


def _merge_parts(parts: list[Part]) -> Part:
    # The parts of one partition compare as equal, so they arrive in an arbitrary order.
    parts = sorted(parts, key=lambda part: -len(part.files))
    files = dict(sorted(item for part in parts for item in part.files.items()))
    counters = {name: count for part in parts for name, count in part.counters.items()}
    notes = [note for part in parts for note in part.notes]
    return replace(parts[0].with_files(files, **counters), notes=notes)


def feed(pipeline: beam.Pipeline, inputs: Sequence[Sequence[Part]]) -> Any:
    """What a stage is applied to: the pipeline, a collection of parts, or a tuple of them."""
    collections = tuple(
        pipeline | f"Input {number}" >> beam.Create(parts, reshuffle=False)
        for number, parts in enumerate(inputs)
    )
    if not collections:
        return pipeline
    return collections[0] if len(collections) == 1 else collections
