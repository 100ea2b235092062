"""The two shapes that stages are built from: spread work over parts, and gather parts.

Only parts cross Beam's shuffle. A part names its files, so the data itself stays on disk.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from ...schemas.storage.atomic import write_text
from ...schemas.workspace.artifacts import Part
from .pool import Pool
from .store import Step, Store, name_of_receipt


class StageTransform(beam.PTransform):
    """A transform whose steps write under one name in a store."""

    name: str

    def __init__(self, store: Store):
        super().__init__()
        self.store = store

    def each(self, step: Step, *arguments: Any, holds_the_gil: bool = False) -> beam.PTransform:
        """Calls `step(element, *arguments, writer)` in parallel. Arguments may be side inputs."""
        if pool := Pool.current():
            pool.will_hold_the_gil |= holds_the_gil
            call = _InPool(pool.token, self.store, self.name, step, holds_the_gil)
            return beam.ParDo(call, *arguments)
        return _Redistributed(self.store, self.name, step, arguments)


class Gather(beam.PTransform):
    """One sorted list of parts for each key, or one of all parts."""

    def __init__(self, key: Callable[[Part], Any] = lambda _: 0):
        super().__init__()
        self.key = key

    def expand(self, input_or_inputs: Any) -> Any:
        key = self.key
        return (
            input_or_inputs
            | "Key" >> beam.Map(lambda part: (key(part), part))
            | "Group" >> beam.GroupByKey()
            | "Sort" >> beam.MapTuple(lambda _, parts: sorted(parts))
        )


class Join(beam.PTransform):
    """Several collections in. Out, for each partition, one part with all its files and counters."""

    def expand(self, input_or_inputs: Any) -> Any:
        def joined(parts: list[Part]) -> Part:
            parts = sorted(parts, key=lambda part: -len(part.files))  # as they come is by chance
            files = dict(sorted(each for part in parts for each in part.files.items()))
            counters = {name: count for part in parts for name, count in part.counters.items()}
            notes = [note for part in parts for note in part.notes]
            return replace(parts[0].holding(files, **counters), notes=notes)

        by_place = Gather(lambda part: (part.batch, part.source, part.index))
        return input_or_inputs | beam.Flatten() | by_place | beam.Map(joined)


class _Redistributed(beam.PTransform):
    """On a runner of the user's. The reshuffle stops it from fusing all parts into one bundle."""

    def __init__(self, store: Store, stage: str, step: Step, arguments: tuple[Any, ...]):
        super().__init__()
        self.store, self.stage, self.step, self.arguments = store, stage, step, arguments

    def expand(self, input_or_inputs: Any) -> Any:
        store, stage, step = self.store, self.stage, self.step

        def call(element: Any, *arguments: Any) -> Iterable[Part]:
            if store.artifact:
                mark = name_of_receipt(stage, step, element, *arguments).replace("/", ",")
                write_text(store.marks(stage) / mark, "", sync=False)
            return store.call(stage, step, element, *arguments)

        return (
            input_or_inputs
            | beam.Reshuffle()
            | step.__name__ >> beam.FlatMap(call, *self.arguments)
        )


class _InPool(beam.DoFn):
    """Starts every element of the bundle in the pool, and emits the results at its end."""

    def __init__(self, token: str, store: Store, stage: str, step: Step, holds_the_gil: bool):
        super().__init__()
        self.token, self.store, self.stage, self.step = token, store, stage, step
        self.holds_the_gil = holds_the_gil
        self.started: list[Future[list[Part]]] = []

    def process(self, element: Any, *arguments: Any, **_: Any) -> None:
        pool = Pool.named(self.token)
        call = self.store, self.stage, self.step, element, *arguments
        self.started.append(pool.submit(call, self.holds_the_gil))

    def finish_bundle(self) -> Iterator[Any]:  # pyright: ignore[reportIncompatibleMethodOverride]
        started, self.started = self.started, []
        for part in Pool.named(self.token).results(self.step, started):
            yield GlobalWindows.windowed_value(part)
