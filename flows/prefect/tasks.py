"""A run as Prefect's UI shows it: a task for each stage and model, with progress and artifacts."""

import logging
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from prefect import artifacts, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import TerminationSignal
from prefect.states import Cancelled, Completed, Failed

from ..engine.observer import MOST_RETRIES, RETRY_SECONDS, Observer, Outcome, Patience, Progress
from ..engine.stages import MODEL
from ..report.curves import draw_curves
from ..report.formatting import drops_line, metric_lines, record_line
from ..terminal import Terminal

PROGRESS_SECONDS = 2.0
MOST_NOTES = 5
# It is of the type Failed, so that the UI shows it in red and alerts on failures fire.
REFUSED = "Refused"


def refusal_line(name: str, why: str) -> str:
    return f"The new version of {name} is not published: {why.rstrip('.')}."


class Tasks(Observer):
    """Tells Prefect, and the terminal too."""

    def __init__(self) -> None:
        self._terminal = Terminal()
        self._logger: Any = get_run_logger()
        self._context = copy_context()  # other threads have no run of their own
        self._name, self._updated = "", 0.0
        self._artifact: Any = None

    def follow(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        outcomes: list[Outcome] = []
        interruptions: list[BaseException] = []
        patience = Patience()

        def is_worth_retrying(_: Any, __: Any, state: Any) -> bool:
            if worth := patience.pause_after(state.data) is not None:
                self.say(f"{state.data} Trying again.")
            return worth

        # The workspace knows what is stale, so Prefect caches nothing.
        @task(
            name=name,
            task_run_name=name,
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=MOST_RETRIES,
            retry_delay_seconds=list(RETRY_SECONDS),
            retry_condition_fn=is_worth_retrying,
        )
        def bring_up_to_date() -> Any:
            try:
                outcomes.append(self.attempt(name, work))
            except (KeyboardInterrupt, TerminationSignal) as interruption:
                interruptions.append(interruption)  # raised in a task, it is logged as a crash
                return Cancelled(message="The run was stopped.")
            return _state_of(outcomes[-1])

        self._name, self._artifact, self._updated = name, None, time.monotonic()
        bring_up_to_date()
        if interruptions:
            raise interruptions[0]
        return outcomes[-1]

    def attempt(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        outside = self._logger, self._context
        self._logger, self._context = get_run_logger(), copy_context()
        try:
            return super().attempt(name, work)
        finally:
            self._logger, self._context = outside

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        with self._terminal.working(name):
            yield

    def say(self, text: str) -> None:
        self._terminal.say(text)
        self._log(logging.INFO, text)

    def warn(self, text: str) -> None:
        self._terminal.warn(text)
        self._log(logging.WARNING, text)

    def advance(self, progress: Progress) -> None:
        self._terminal.advance(progress)
        if progress.total and time.monotonic() - self._updated > PROGRESS_SECONDS:
            self._updated = time.monotonic()
            detail = f"{progress.done:,} of {progress.total:,} {progress.unit}"
            self._context.copy().run(self._show, 100 * progress.done / progress.total, detail)

    def finished(self, outcome: Outcome) -> None:
        self._terminal.finished(outcome)
        for level, line in _log_lines(outcome):
            self._log(level, line)
        if self._artifact:
            self._show(100, "done")
        with _as_decoration():
            if counters := outcome.record.counters:
                rows = [{"counter": key, "count": n} for key, n in counters.items()]
                artifacts.create_table_artifact(rows, *_titles(outcome.name, "counters"))
            if outcome.record.stage == MODEL:
                _create_model_artifacts(outcome)

    def _log(self, level: int, text: str) -> None:
        self._context.copy().run(self._logger.log, level, "%s", text.strip())

    def _show(self, percent: float, detail: str) -> None:
        with _as_decoration():
            key, description = _titles(self._name, "progress")
            if self._artifact:
                artifacts.update_progress_artifact(
                    self._artifact, percent, f"{description}: {detail}"
                )
            else:
                self._artifact = artifacts.create_progress_artifact(percent, key, description)


def _state_of(outcome: Outcome) -> State:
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
    for note in record.notes[:MOST_NOTES]:
        yield logging.INFO, f"{name}: {note}"
    if (more := len(record.notes) - MOST_NOTES) > 0:
        yield logging.INFO, f"{name}: {more:,} more notes are in the report."


def _create_model_artifacts(outcome: Outcome) -> None:
    """The scores and curves are those of the version that is published after this run."""
    name, metrics = outcome.name, outcome.metrics
    number = int(outcome.record.path.rpartition("/")[2])
    version = f"version {number}"
    if outcome.refusal:
        version += ", which stays published. This run's version was refused"
    elif outcome.reused:
        version += ", which an earlier run made"
    if outcome.refusal or outcome.reused:  # its gains over its parent are not this run's
        metrics = {key: value for key, value in metrics.items() if key != "refresh"}

    if lines := metric_lines(metrics):
        rows = [{"version": number, "score": label, "value": value} for label, value in lines]
        key, description = _titles(name, "scores")
        artifacts.create_table_artifact(rows, key, f"{description} of {version}.")
    if outcome.comparison:
        rows = [{"score": label, "published → new": value} for label, value in outcome.comparison]
        key, description = _titles(name, "comparison")
        artifacts.create_table_artifact(rows, key, f"{description}. {outcome.verdict}")
    if outcome.history:
        picture = draw_curves(outcome.history, outcome.record.settings)
        key, description = _titles(name, "curves")
        artifacts.create_image_artifact(picture, key, f"{description} of {version}.")


def _titles(name: str, kind: str) -> tuple[str, str]:
    """An artifact's key, and its description in Markdown."""
    return re.sub(r"[^a-z0-9]+", "-", f"{name} {kind}".lower()), f"`{name}` {kind}"


@contextmanager
def _as_decoration() -> Iterator[None]:
    """An artifact that the server does not take is no reason to stop a training."""
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("Prefect did not take an artifact")
