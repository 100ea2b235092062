"""Where stages and trainings are carried out. This backend uses one process, and no Ray."""

import copy
import gc
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from ...schemas.config.compute import Compute
from ...schemas.errors import GpuMemoryError
from ...schemas.machine import cores
from ...schemas.workspace.artifacts import Part
from ...trainers import methods
from ...trainers.job import Job
from ...trainers.timing import StepsTimed
from ..graph.nodes import Node
from .observer import Observer, Progress

if TYPE_CHECKING:
    from ...trainers.trials import Trial, TrialResult
    from ...transforms.engine.steps import StageTransform


@dataclass(frozen=True)
class Slot:
    """One node's place among those that run at the same time."""

    bookkeeping: "threading.Lock | None" = None  # the node holds it, except during heavy work
    stopping: threading.Event = field(default_factory=threading.Event)
    memory_share: float = 1.0  # of `compute.memory`

    @contextmanager
    def heavy_work(self) -> Iterator[None]:
        """Lets other nodes do their bookkeeping meanwhile."""
        if not self.bookkeeping:
            yield
            return
        self.bookkeeping.release()
        try:
            yield
        finally:
            self.bookkeeping.acquire()

    def raise_if_stopping(self) -> None:
        """Ctrl-C reaches only the main thread, so work in another thread asks for it."""
        if self.stopping.is_set():
            raise KeyboardInterrupt


class Backend:
    def __init__(self, compute: Compute, observer: Observer):
        self.compute = compute
        self.observer = observer
        self.slot = Slot()

    @property
    def concurrency(self) -> int:
        """The most nodes at once. Trainings in one process would share torch's random state."""
        return 1

    def share_of(self, node: Node, is_idle: bool) -> float:
        """The part of the backend's room that building this node takes."""
        return 1.0

    def for_node(self, observer: Observer, slot: Slot) -> Self:
        backend = copy.copy(self)
        backend.observer = observer
        backend.slot = slot
        return backend

    def run_stage(
        self, transform: "StageTransform", inputs: Sequence[Sequence[Part]]
    ) -> list[Part]:
        with self.slot.heavy_work():
            return self._run_stage(transform, inputs)

    def train(self, job: Job) -> None:
        """If a GPU's memory runs out, it resumes with half the micro-batch."""
        while True:
            size = min(getattr(job.settings, key, 1) for key in ("micro_batch", "batch")) // 2
            try:
                with self.slot.heavy_work():
                    return self._train(job)
            except GpuMemoryError:
                if not size:
                    raise
            gc.collect()  # The failed step's tensors are held by its traceback.
            self.observer.say(f"{job.name}: The GPU is full. Going on with `micro_batch: {size}`.")
            job = replace(job, settings=job.settings.model_copy(update={"micro_batch": size}))

    def search(self, trials: Sequence["Trial"]) -> list["TrialResult"]:
        """Tune needs Ray, so even this backend starts it, on this machine and for the search."""
        from ..ray.local import local_ray

        threads = min(cores(), self.compute.train.local_threads())
        with local_ray(cores()):
            return self._tune(trials, {"CPU": threads}, one_machine=True)

    def wind_down(self) -> None:
        """Says that no more work will come, so workers may end while the report is written."""

    def _tune(
        self, trials: Sequence["Trial"], resources: dict[str, float], one_machine: bool
    ) -> list["TrialResult"]:
        from ..ray.tune import run_trials

        def report(done: int) -> None:
            self.observer.advance(Progress("trials", done, len(trials)))

        report(0)
        return run_trials(trials, resources, one_machine, report)

    def _run_stage(
        self, transform: "StageTransform", inputs: Sequence[Sequence[Part]]
    ) -> list[Part]:
        from ...transforms.engine.pool import Pool

        return Pool(self.compute.local_data_workers(), self._report_calls).run(transform, *inputs)

    def _train(self, job: Job) -> None:
        train = self.compute.train
        threads = train.workers * train.threads if train.threads else cores()
        # A recipe that was written for a cluster may ask for more than this machine has.
        threads = min(threads, max(cores(), train.threads or 1))
        with suppress(StepsTimed):
            methods.train(replace(job, threads=threads, memory=self.compute.memory))

    def _report_calls(self, step: str, done: int, total: int) -> None:
        self.slot.raise_if_stopping()
        self.observer.advance(Progress(step, done, total))
