"""The events that a Ray job prints, and how its submitter plays them to an observer of its own."""

import json
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any, NamedTuple

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import locate
from ..engine.observer import Observer, Outcome, Progress
from ..engine.runner import Result

MARK = "textmill-event "
PROGRESS_SECONDS = 3.0
MAX_OPEN_NODES = 1024  # each has a thread, but only while it runs

_PRINTING = threading.Lock()


class Event(NamedTuple):
    kind: str
    node: str | None  # None for the run as a whole
    value: Any


class EventPrinter(Observer):
    """The observer inside the job."""

    def __init__(self, node: str | None = None):
        self._node = node
        self._out = sys.stdout
        self._last_progress = 0.0

    def emit(self, kind: str, value: Any) -> None:
        with _PRINTING:
            self._out.write(f"\n{MARK}{json.dumps(Event(kind, self._node, value))}\n")
            self._out.flush()

    def emit_result(self, result: Result) -> None:
        models = {name: str(folder) for name, folder in result.models.items()}
        self.emit("result", vars(result) | {"models": models, "report": str(result.report)})

    def say(self, text: str) -> None:
        self.emit("say", text)

    def warn(self, text: str) -> None:
        self.emit("warn", text)

    def advance(self, progress: Progress) -> None:
        if not progress.total or time.monotonic() - self._last_progress > PROGRESS_SECONDS:
            self._last_progress = time.monotonic()
            self.emit("progress", progress)

    def finished(self, outcome: Outcome) -> None:
        EventPrinter(outcome.name).emit("outcome", outcome.model_dump())

    @contextmanager
    def working(self, name: str, inputs: Sequence[str]) -> Iterator[Observer]:
        printer = EventPrinter(name)
        printer.emit("start", list(inputs))
        yield printer


class _OpenNode(NamedTuple):
    events: "SimpleQueue[Event | BaseException]"
    followed: Future[Outcome]


def relay(events: Iterator[Event], observer: Observer) -> Result:
    """Nodes may run side by side, so the observer follows each in a thread of its own."""
    nodes: dict[str | None, _OpenNode] = {}
    with ThreadPoolExecutor(MAX_OPEN_NODES, "textmill-relay") as threads:

        def start(name: str, inputs: list[str]) -> _OpenNode:
            queue: SimpleQueue[Event | BaseException] = SimpleQueue()
            follow = observer.follow, name, inputs, lambda inner: _replay_node(queue, inner)
            return _OpenNode(queue, threads.submit(copy_context().run, *follow))

        try:
            while (event := next(events)).kind != "result":
                if event.kind == "error":
                    raise TextmillError(event.value)
                if event.node is None:
                    _tell(observer, event)
                    continue
                if event.node not in nodes:  # a node that is retried starts more than once
                    nodes[event.node] = start(event.node, event.value)
                nodes[event.node].events.put(event)
                if event.kind == "outcome":
                    nodes.pop(event.node).followed.result()
        except BaseException as error:
            for node in nodes.values():
                node.events.put(error)
            raise
    fields = event.value
    models = {name: locate(folder) for name, folder in fields["models"].items()}
    return Result(**fields | {"models": models, "report": locate(fields["report"])})


def _replay_node(queue: "SimpleQueue[Event | BaseException]", observer: Observer) -> Outcome:
    while True:
        event = queue.get()
        if isinstance(event, BaseException):
            raise event
        if event.kind == "outcome":
            return Outcome(**event.value)
        _tell(observer, event)


def _tell(observer: Observer, event: Event) -> None:
    if event.kind == "say":
        observer.say(event.value)
    elif event.kind == "warn":
        observer.warn(event.value)
    elif event.kind == "progress":
        observer.advance(Progress(*event.value))
