"""Runs a stage on Beam's in-memory runner, with its steps in threads or sent to other machines.

Beam's own parallel modes listen on every interface, and hang when a worker dies. The kernels
release the GIL, so on one machine threads are enough for all but parsing.
"""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import ContextVar
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner.fn_runner import FnApiRunner

from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from .beam_patches import Options
from .processes import Processes
from .store import Step, Store, name_of_receipt

# Told a step's name, and how many of its calls are done out of how many.
Progress = Callable[[str, int, int], None]
# Has another machine make a `Store.call`, given the store and the call's arguments.
Sender = Callable[..., list[Part]]

# Processes take most of a second to start, so only a stage that has lasted this long gets them.
THREADS_FIRST_SECONDS = 1.5

_building: ContextVar["Pool | None"] = ContextVar("pool", default=None)


def unlabelled(error: TextmillError) -> TextmillError:
    """Without the name of the transform, which Beam adds to the message."""
    return type(error)(str(error).partition(" [while running")[0])


def pass_on_interruption(error: Exception) -> None:
    """Beam turns Ctrl-C, or whatever else a signal raises in a DoFn, into a RuntimeError."""
    if error.__context__ and not isinstance(error.__context__, Exception):
        raise error.__context__ from None


def feed(pipeline: beam.Pipeline, inputs: Sequence[Sequence[Part]]) -> Any:
    """What a stage is applied to: the pipeline, a collection of parts, or a tuple of them."""
    collections = tuple(
        pipeline | f"Input {number}" >> beam.Create(parts, reshuffle=False)
        for number, parts in enumerate(inputs)
    )
    return collections[0] if len(inputs) == 1 else collections or pipeline


class Pool:
    """Beam pickles every DoFn, even in memory, so they find their pool by its token."""

    _open: ClassVar[dict[str, "Pool"]] = {}

    def __init__(self, workers: int, progress: Progress | None = None, send: Sender | None = None):
        self.token = uuid.uuid4().hex
        self._workers, self._send, self._turn = workers, send, threading.Semaphore(workers)
        self._processes: Processes | None = None
        self.will_hold_the_gil = False  # in a step that has not begun
        self._starting, self._began = threading.Lock(), time.monotonic()
        # Here, spare threads wait for the disk.
        self._threads = ThreadPoolExecutor(workers if send else 2 * workers, "textmill")
        self._progress = progress
        self._output: list[Part] = []
        self._receipts: set[str] = set()
        self._error: BaseException | None = None

    @classmethod
    def current(cls) -> "Pool | None":
        return _building.get()

    @classmethod
    def named(cls, token: str) -> "Pool":
        return cls._open[token]

    def run(self, transform: beam.PTransform, *inputs: Sequence[Part]) -> list[Part]:
        """The sorted output of a transform that is given a collection for each of `inputs`."""
        token, self._open[self.token] = self.token, self
        reset, timer = _building.set(self), threading.Timer(THREADS_FIRST_SECONDS, self._get_ready)
        timer.start()
        try:
            # The default runner would download one.
            pipeline = beam.Pipeline(FnApiRunner(), Options([]))
            parts = feed(pipeline, inputs) | transform
            _ = parts | beam.Map(lambda part: Pool.named(token)._output.append(part))
            pipeline.run()
        except Exception as error:
            pass_on_interruption(error)
            if self._error:  # as the step raised it, without Beam's wrapping
                raise self._error from None
            if isinstance(error, TextmillError):
                raise unlabelled(error) from None
            raise
        finally:
            timer.cancel()
            _building.reset(reset)
            self._threads.shutdown(False, cancel_futures=True)
            with self._starting:
                self._workers = 1
                if self._processes:
                    self._processes.close()
            self._threads.shutdown(not self._send)
            del self._open[token]
        if store := getattr(transform, "store", None):
            store.used = self._receipts
        return sorted(self._output)

    def submit(self, call: tuple[Any, ...], holds_the_gil: bool) -> Future[list[Part]]:
        """`call` has the arguments of `Store.call`."""
        self._receipts.add(name_of_receipt(*call[1:]))
        if self._send:
            return self._threads.submit(self._send, *call)
        if holds_the_gil:
            self.will_hold_the_gil = False
            return self._threads.submit(self._call_apart, call)
        return self._threads.submit(Store.call, *call, turn=self._turn)

    def _get_ready(self) -> None:
        """While a large file is being cut, the other cores can start the processes."""
        with self._starting:
            if self.will_hold_the_gil and self._workers > 1 and not (self._send or self._processes):
                self._processes = Processes(self._workers)

    def _call_apart(self, call: tuple[Any, ...]) -> list[Part]:
        with self._turn:
            with self._starting:
                apart = self._workers > 1 and time.monotonic() - self._began > THREADS_FIRST_SECONDS
                if apart and not self._processes:
                    self._processes = Processes(self._workers)
            return self._processes.call(*call) if apart and self._processes else Store.call(*call)

    def results(self, step: Step, started: list[Future[list[Part]]]) -> list[Part]:
        for done, future in enumerate(as_completed(started), 1):
            if error := future.exception():
                self._error = error
                raise RuntimeError(f"{step.__name__} failed") from error
            if self._progress:
                self._progress(step.__name__.replace("_", " "), done, len(started))
        return [part for future in started for part in future.result()]
