"""`textmill watch`: takes text in as it arrives, and trains when enough has built up."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from ...schemas.config.knowledge import COLUMNS
from ...schemas.config.loading import RecipeLike, load_recipe
from ...schemas.errors import TextmillError, TransientError
from ...schemas.memory import use_one_heap
from ...schemas.plugins import CodeSnapshot
from ...schemas.sources.file_segments import GROWING_SUFFIXES
from ...schemas.sources.listing import files_at, list_files
from ...schemas.storage.paths import Location, Url, is_url, locate
from ...schemas.workspace.ledger import stamp_of
from ...schemas.workspace.workspace import Workspace
from ..api import carry_out
from ..engine.backend import Backend
from ..engine.graph import RunGraph
from ..engine.observer import Observer, Outcome
from ..engine.run_options import ActiveTraining, RunOptions, SourceFeed
from ..engine.runner import Run
from ..logs import logging_to
from ..report.formatting import duration
from ..terminal import Terminal
from .file_stability import Settling
from .source_changes import NoText

POLL_SECONDS, BUCKET_POLL_SECONDS = 0.25, 2.0
RETRY_SECONDS, LONGEST_RETRY_SECONDS, REPORT_SECONDS = 30, 3600, 60


class _Changes(Terminal):
    def finished(self, outcome: Outcome) -> None:
        if not outcome.reused:
            super().finished(outcome)


class Watcher(SourceFeed):
    works_during_training = True

    def __init__(self, given: RecipeLike, overrides: Sequence[str] = (), local: bool = False):
        super().__init__()
        self._given, self._overrides, self._local = given, overrides, local
        self._recipe = recipe = load_recipe(given, overrides)
        RunGraph(recipe, None)
        if recipe.compute.submits_a_job and not local:
            raise TextmillError(
                "A Ray job cannot be kept watching. Run this on a node of the cluster with "
                "compute.ray=auto, or schedule the refresh deployment."
            )
        self._workspace, self._display = Workspace(recipe.workspace), _Changes()
        self._settling, self._pause = Settling(), POLL_SECONDS
        self._drift = ""
        self._view: Any = None  # of the files, when they were last taken in
        self._said: set[str] = set()
        self._retry = self._due = self._report = float("inf")  # the times of the next
        self._failures, self._not_before = 0, 0.0  # of training
        self._stamp = self._recipe_stamp()

    def watch(self) -> None:
        use_one_heap()
        with logging_to(self._workspace):
            self._display.say(
                f"Watching for new text. Ctrl-C ends it. Report: {self._workspace.report}"
            )
            while True:
                time.sleep(self.turn())

    def turn(self) -> float:
        """One look, and whatever it calls for. Gives the seconds until the next."""
        with self._surviving():
            self._reload()
        self._take_in(None)
        if time.time() >= max(self._due, self._not_before):
            self._train()
        elif time.monotonic() >= self._report:
            self._write_report()
        return self._pause

    def is_ready(self, path: Location, may_grow: bool) -> bool:
        return super().is_ready(path, may_grow) and self._settling.is_settled(path, may_grow)

    @contextmanager
    def during(self, training: ActiveTraining) -> Iterator[None]:
        over = threading.Event()

        def keep_up() -> None:
            while not over.wait(self._pause):
                self._take_in(training)

        (thread := threading.Thread(target=keep_up, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _train(self) -> None:
        """After each failure it waits twice as long."""
        self._failures += 1
        with self._surviving():
            order = RunOptions(refresh=True, feed=self)
            carry_out(self._recipe, order, self._local, self._display, wait=True)
            self._failures, self._report = 0, float("inf")
        pause = min(RETRY_SECONDS * (2**self._failures - 1), LONGEST_RETRY_SECONDS)
        self._view, self._due, self._not_before = None, float("inf"), time.time() + pause

    def _recipe_stamp(self) -> list[list[int]]:
        """Of the recipe's file, and of the user's modules beside it."""
        modules = CodeSnapshot.installed().modules.values() if self._recipe.code else ()
        files = [locate(module.path) for module in modules if module.text]
        if isinstance(self._given, str | Path | Url):
            files.append(locate(self._given))
        return [stamp_of(file) for file in files]

    def _reload(self) -> None:
        if (stamp := self._recipe_stamp()) == self._stamp:
            return
        self._stamp = stamp
        RunGraph(recipe := load_recipe(self._given, self._overrides), None)
        if recipe.workspace != self._recipe.workspace:
            raise TextmillError("The recipe names another workspace now. Start again for that.")
        self._recipe, self._view, self._not_before = recipe, None, 0

    def _take_in(self, beside: ActiveTraining | None) -> None:
        with self._surviving():
            view = self._look()
            if view is None or (view == self._view and time.monotonic() < self._retry):
                return
            self._view, self._retry, started = view, float("inf"), time.monotonic()
            run = Run(
                self._recipe,
                RunOptions(refresh=True, trains=False, active_training=beside, feed=self),
            )
            is_first = not self._workspace.ledger.exists() and beside is None
            observer = self._display if is_first else Observer()
            with run.workspace.locked(self._display.say) if beside is None else nullcontext():
                result = run.bring_up_to_date(Backend(self._recipe.compute, observer), observer)
            self._due = run.next_training_time()
            if result.built:
                self._report = min(self._report, time.monotonic() + REPORT_SECONDS)
                took, self._drift = duration(time.monotonic() - started), run.drift()
                news = run.news() or f"Brought up to date: {', '.join(result.built)}."
                self._display.console.print(f"{time.strftime('%X')} {took:>8}  {news}")
            self._say(run.warnings(), forget_others=True)

    def _look(self) -> Any:
        """All that a run would go by. None while a file that is no source is being written."""
        recipe, settling = self._recipe, self._settling
        settling.seconds = recipe.refresh.settle
        sources = list_files(recipe.corpus, self._workspace.not_sources(), {})
        tables = [table.path for key in COLUMNS for table in getattr(recipe.knowledge, key)]
        named = [*tables, *recipe.corpus.exclude_files]
        others = [file for path in named for file in files_at(path, [], "knowledge", {})]
        seen = settling.look([*sources, *others])
        is_remote = any(map(is_url, named)) or any(is_url(s.path) for s in recipe.corpus.sources)
        self._pause = BUCKET_POLL_SECONDS if is_remote else POLL_SECONDS + len(seen) / 10_000
        if not all(seen[path][1] for path in others if path in seen):
            return None
        return {
            path: (stamp, is_settled)
            for path, (stamp, is_settled) in seen.items()
            if is_settled or path.name.lower().endswith(GROWING_SUFFIXES)
        }

    def _write_report(self) -> None:
        from ..report.report import write_report

        self._report = float("inf")
        if self._drift:
            self._display.say(self._drift)
        with self._surviving(), self._workspace.locked(self._display.say):
            write_report(self._workspace)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        """A mistake is tried again once something has changed, and a passing fault also in time."""
        try:
            yield
        except (TextmillError, OSError) as error:
            if isinstance(error, TransientError | OSError):
                self._retry = time.monotonic() + RETRY_SECONDS
            self._say([f"{'Error: ' * (not isinstance(error, NoText))}{error}"])

    def _say(self, remarks: list[str], forget_others: bool = False) -> None:
        """Each once, for as long as it holds."""
        for remark in (remark for remark in remarks if remark not in self._said):
            for line in remark.split("\n"):
                self._display.say(line)
        self._said = {*remarks} if forget_others else self._said | {*remarks}
