"""A run as Prefect sees it: a task for each node, whose inputs are the tasks before it."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextvars import copy_context
from typing import Any

from prefect import allow_failure, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from ..engine.observer import (
    MAX_RETRIES,
    RETRY_SECONDS,
    NodeWork,
    Observer,
    Outcome,
    Progress,
    RetryPolicy,
)
from ..report.formatting import drops_line, record_line
from ..terminal import MAX_NOTES, Terminal
from .artifacts import ProgressArtifact, create_artifacts

PROGRESS_SECONDS = 2.0  # between two updates of a progress artifact
LOG_SECONDS = 30.0  # between two lines of progress in the log
# This state is of the type Failed, so that the UI shows it in red and alerts on failures fire.
REFUSED = "Refused"


def refusal_line(name: str, why: str) -> str:
    return f"The new version of {name} is not published: {why.rstrip('.')}."


class _RunLog(Observer):
    """Writes to the terminal, and to the log of the flow run or task run that creates it."""

    def __init__(self, terminal: Observer):
        self.terminal = terminal
        self._logger: Any = get_run_logger()
        self._context = copy_context()  # other threads have no run of their own

    def say(self, text: str) -> None:
        self.terminal.say(text)
        self.log(logging.INFO, text)

    def warn(self, text: str) -> None:
        self.terminal.warn(text)
        self.log(logging.WARNING, text)

    def log(self, level: int, text: str) -> None:
        self._context.copy().run(self._logger.log, level, "%s", text.strip())


class _TaskLog(_RunLog):
    def __init__(self, terminal: Observer, name: str, artifact: ProgressArtifact):
        super().__init__(terminal)
        self._name = name
        self._artifact = artifact
        self._last_update = time.monotonic()
        self._last_line = time.monotonic() - LOG_SECONDS  # the first comes with the first update

    def advance(self, progress: Progress) -> None:
        self.terminal.advance(progress)
        now = time.monotonic()
        if not progress.total or now - self._last_update < PROGRESS_SECONDS:
            return
        self._last_update = now
        detail = f"{progress.done:,} of {progress.total:,} {progress.unit}"
        percent = 100 * progress.done / progress.total
        self._context.copy().run(self._artifact.update, percent, detail)
        if now - self._last_line >= LOG_SECONDS:
            self._last_line = now
            loss = "" if progress.loss is None else f", loss {progress.loss:.3f}"
            self.log(logging.INFO, f"{self._name}: {detail}{loss}")


class PrefectTasks(_RunLog):
    """The observer of a flow run."""

    def __init__(self) -> None:
        super().__init__(Terminal())
        self._states: dict[str, State] = {}  # of the tasks that have ended, by their nodes' names
        self._drawing = threading.Lock()  # matplotlib is not safe in two threads

    def follow(self, name: str, inputs: Sequence[str], work: NodeWork) -> Outcome:
        outcomes: list[Outcome] = []
        interruptions: list[BaseException] = []
        progress = ProgressArtifact(name)
        policy = RetryPolicy()

        def should_retry(_task: object, _task_run: object, state: State) -> bool:
            if policy.pause_after(state.data) is None:
                return False
            self.say(f"{state.data} Trying again.")
            return True

        # The workspace knows what is stale, so Prefect caches nothing.
        @task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=MAX_RETRIES,
            retry_delay_seconds=list(RETRY_SECONDS),
            retry_condition_fn=should_retry,
        )
        def update_node(inputs: list[Any]) -> State:
            """The inputs' files reach it through the workspace. Prefect draws an edge from each."""
            try:
                outcomes.append(self._attempt(name, work, progress))
            except (KeyboardInterrupt, TerminationSignal) as interruption:
                interruptions.append(interruption)  # raised in a task, it is logged as a crash
                return Cancelled(message="The run was stopped.")
            return _final_state(outcomes[-1])

        # A model whose new version was refused still has a published one to build on.
        upstream = [allow_failure(self._states[need]) for need in inputs]
        state = self._states[name] = update_node(upstream, return_state=True)
        if interruptions:
            raise interruptions[0]
        if not outcomes:
            state.result()  # raises the task's error
        return outcomes[-1]

    def _attempt(self, name: str, work: NodeWork, progress: ProgressArtifact) -> Outcome:
        with self.terminal.working(name, inputs=()) as bar:
            log = _TaskLog(bar, name, progress)
            outcome = work(log)
        self.terminal.finished(outcome)
        for level, line in _log_lines(outcome):
            log.log(level, line)
        progress.finish()
        with self._drawing:
            create_artifacts(outcome)
        return outcome


def _final_state(outcome: Outcome) -> State:
    if outcome.refusal:
        return Failed(name=REFUSED, message=refusal_line(outcome.name, outcome.refusal))
    return Completed(name="Reused" if outcome.reused else "Completed")


def _log_lines(outcome: Outcome) -> Iterator[tuple[int, str]]:
    """Each names its stage or model, since the run's log mixes them all."""
    name, record = outcome.name, outcome.record
    if outcome.refusal:
        verdict = outcome.verdict or refusal_line(name, outcome.refusal)
        yield logging.WARNING, f"{name}: {verdict}"
        return
    label = f"{name} (reused)" if outcome.reused else name
    yield logging.INFO, f"{label}: {record_line(record)}"
    if outcome.verdict:
        yield logging.INFO, f"{name}: {outcome.verdict}"
    if outcome.reused:
        return
    if drops := drops_line(record.counters):
        level = logging.WARNING if record.counters.get("broken") else logging.INFO
        yield level, f"{name}: {drops}"
    for note in record.notes[:MAX_NOTES]:
        yield logging.INFO, f"{name}: {note}"
    if (more := len(record.notes) - MAX_NOTES) > 0:
        yield logging.INFO, f"{name}: {more:,} more notes are in the report."
