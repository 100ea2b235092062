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
from prefect.states import Completed

from .curves import draw_curves
from .display import Display
from .observer import MOST_RETRIES, RETRY_SECONDS, Outcome, Patience, Progress
from .wording import metric_lines, record_line

PROGRESS_SECONDS = 2.0


class Tasks(Display):
    def __init__(self) -> None:
        super().__init__()
        self._logger: Any = get_run_logger()
        self._context = copy_context()  # other threads have no run of their own
        self._name, self._updated = "", 0.0
        self._artifact: Any = None

    def follow(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        outcomes, patience = [], Patience()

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
            outcomes.append(outcome := self.attempt(name, work))
            return Completed(name="Reused" if outcome.reused else "Completed")

        self._name, self._artifact, self._updated = name, None, time.monotonic()
        bring_up_to_date()
        return outcomes[-1]

    def attempt(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        outside = self._logger, self._context
        self._logger, self._context = get_run_logger(), copy_context()
        try:
            return super().attempt(name, work)
        finally:
            self._logger, self._context = outside

    def say(self, text: str) -> None:
        super().say(text)
        self._context.copy().run(self._logger.info, "%s", text.strip())

    def advance(self, progress: Progress) -> None:
        super().advance(progress)
        if progress.total and time.monotonic() - self._updated > PROGRESS_SECONDS:
            self._updated = time.monotonic()
            detail = f"{progress.done:,} of {progress.total:,} {progress.unit}"
            self._context.copy().run(self._show, 100 * progress.done / progress.total, detail)

    def finished(self, outcome: Outcome) -> None:
        super().finished(outcome)
        name, record = outcome.name, outcome.record
        self._logger.info("%s%s: %s", name, " (reused)" * outcome.reused, record_line(record))
        if self._artifact:
            self._show(100, "done")
        with _as_decoration():
            if record.counters:
                rows = [{"counter": key, "count": n} for key, n in record.counters.items()]
                artifacts.create_table_artifact(rows, *_titles(name, "counters"))
            if lines := metric_lines(outcome.metrics):
                rows = [{"score": label, "value": value} for label, value in lines]
                artifacts.create_table_artifact(rows, *_titles(name, "scores"))
            if outcome.history:
                picture = draw_curves(outcome.history, record.settings["method"])
                artifacts.create_image_artifact(picture, *_titles(name, "curves"))

    def _show(self, percent: float, detail: str) -> None:
        with _as_decoration():
            key, description = _titles(self._name, "progress")
            if self._artifact:
                artifacts.update_progress_artifact(
                    self._artifact, percent, f"{description}: {detail}"
                )
            else:
                self._artifact = artifacts.create_progress_artifact(percent, key, description)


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
