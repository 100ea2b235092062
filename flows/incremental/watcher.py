"""`textmill watch`: takes text in as it arrives, and trains when enough has built up."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ...schemas.config.knowledge import KNOWLEDGE_COLUMNS
from ...schemas.config.loading import RecipeLike, load_recipe
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError, TransientError
from ...schemas.memory import use_one_malloc_arena
from ...schemas.plugins import CodeSnapshot
from ...schemas.sources.file_segments import APPENDABLE_SUFFIXES
from ...schemas.sources.listing import files_at, list_files
from ...schemas.storage.paths import Location, Url, is_url, locate
from ...schemas.workspace.ledger import stamp_of
from ...schemas.workspace.workspace import Workspace
from ..api import carry_out
from ..engine.backend import Backend
from ..engine.observer import Observer, Outcome
from ..engine.run_options import ActiveTraining, RunOptions, SourceFeed
from ..engine.runner import Result, Run
from ..graph.builder import RunGraph
from ..logs import logging_to
from ..report.formatting import duration
from ..terminal import Terminal
from .file_stability import FileStability, FileState
from .source_changes import NoTextYet

POLL_SECONDS = 0.25
BUCKET_POLL_SECONDS = 2.0
RETRY_SECONDS = 30
MAX_RETRY_SECONDS = 3600
REPORT_SECONDS = 60
NEVER = float("inf")

Snapshot = dict[Location, FileState]


class _QuietTerminal(Terminal):
    """Prints nothing for a node that was reused."""

    def finished(self, outcome: Outcome) -> None:
        if not outcome.reused:
            super().finished(outcome)


class Watcher(SourceFeed):
    works_during_training = True

    def __init__(self, recipe: RecipeLike, overrides: Sequence[str] = (), local: bool = False):
        super().__init__()
        self._recipe_source = recipe
        self._overrides = overrides
        self._local = local
        self._recipe = self._read_recipe()
        if self._recipe.compute.submits_a_job and not local:
            raise TextmillError(
                "A Ray job cannot be kept watching. Run this on a node of the cluster with "
                "compute.ray=auto, or schedule the refresh deployment."
            )
        self._recipe_stamps = self._read_recipe_stamps()
        self._workspace = Workspace(self._recipe.workspace)
        self._terminal = _QuietTerminal()
        self._stability = FileStability()
        self._poll_seconds = POLL_SECONDS
        self._last_snapshot: Snapshot | None = None  # from when text was last taken in
        self._drift = ""
        self._printed: set[str] = set()
        self._training_failures = 0
        # These two are times of `time.monotonic`.
        self._retry_at = NEVER
        self._report_at = NEVER
        # These two are times of `time.time`.
        self._train_at = NEVER
        self._backoff_until = 0.0

    def watch(self) -> None:
        use_one_malloc_arena()
        with logging_to(self._workspace):
            self._terminal.say(
                f"Watching for new text. Ctrl-C ends it. Report: {self._workspace.report}"
            )
            while True:
                time.sleep(self.poll())

    def poll(self) -> float:
        """Looks at the sources once, and does what is due. Returns the seconds to wait."""
        with self._reporting_errors():
            self._reload_recipe()
        self._ingest(training=None)
        if time.time() >= max(self._train_at, self._backoff_until):
            self._train()
        elif time.monotonic() >= self._report_at:
            self._write_report()
        return self._poll_seconds

    def is_ready(self, path: Location, may_grow: bool) -> bool:
        return super().is_ready(path, may_grow) and self._stability.is_settled(path, may_grow)

    @contextmanager
    def during(self, training: ActiveTraining) -> Iterator[None]:
        has_ended = threading.Event()

        def keep_ingesting() -> None:
            while not has_ended.wait(self._poll_seconds):
                self._ingest(training)

        thread = threading.Thread(target=keep_ingesting, daemon=True)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def _train(self) -> None:
        """Backs off exponentially after failures."""
        self._training_failures += 1  # a success resets it
        with self._reporting_errors():
            options = RunOptions(refresh=True, feed=self)
            carry_out(self._recipe, options, self._local, self._terminal, wait=True)
            self._training_failures = 0
            self._report_at = NEVER  # the run has written the report
        backoff = min(RETRY_SECONDS * (2**self._training_failures - 1), MAX_RETRY_SECONDS)
        self._backoff_until = time.time() + backoff
        self._train_at = NEVER
        self._last_snapshot = None

    def _read_recipe(self) -> Recipe:
        recipe = load_recipe(self._recipe_source, self._overrides)
        RunGraph(recipe, None)  # raises if its stages and models do not fit together
        return recipe

    def _read_recipe_stamps(self) -> list[list[int]]:
        """The stamps of the recipe's file, and of the user's modules beside it."""
        modules = CodeSnapshot.installed().modules.values() if self._recipe.code else ()
        files = [locate(module.path) for module in modules if module.text]
        if isinstance(self._recipe_source, str | Path | Url):
            files.append(locate(self._recipe_source))
        return [stamp_of(file) for file in files]

    def _reload_recipe(self) -> None:
        stamps = self._read_recipe_stamps()
        if stamps == self._recipe_stamps:
            return
        self._recipe_stamps = stamps
        recipe = self._read_recipe()
        if recipe.workspace != self._recipe.workspace:
            raise TextmillError("The recipe names another workspace now. Start again for that.")
        self._recipe = recipe
        self._last_snapshot = None
        self._backoff_until = 0.0

    def _ingest(self, training: ActiveTraining | None) -> None:
        """Runs the data stages if a file has changed, or if a retry is due."""
        with self._reporting_errors():
            snapshot = self._snapshot()
            if snapshot is None:
                return
            if snapshot == self._last_snapshot and time.monotonic() < self._retry_at:
                return
            self._last_snapshot = snapshot
            self._retry_at = NEVER
            started = time.monotonic()
            options = RunOptions(refresh=True, trains=False, active_training=training, feed=self)
            run = Run(self._recipe, options)
            result = self._run_data_stages(run)
            self._train_at = run.next_training_time()
            if result.built:
                self._report_at = min(self._report_at, time.monotonic() + REPORT_SECONDS)
                elapsed = duration(time.monotonic() - started)
                self._drift = run.drift()
                news = run.news() or f"Brought up to date: {', '.join(result.built)}."
                self._terminal.console.print(f"{time.strftime('%X')} {elapsed:>8}  {news}")
            warnings = run.warnings()
            self._print_once(warnings)
            self._printed = set(warnings)  # so a problem that comes back is printed again

    def _run_data_stages(self, run: Run) -> Result:
        is_training = run.options.active_training is not None  # that run holds the lock
        is_first_run = not self._workspace.ledger.exists() and not is_training
        observer = self._terminal if is_first_run else Observer()
        with nullcontext() if is_training else run.workspace.locked(self._terminal.say):
            return run.bring_up_to_date(Backend(self._recipe.compute, observer), observer)

    def _snapshot(self) -> Snapshot | None:
        """The files that a run would read. None while a table or a list of ids is being written."""
        recipe = self._recipe
        sources = list_files(recipe.corpus, self._workspace.paths_to_skip(), {})
        table_paths = [
            table.path for key in KNOWLEDGE_COLUMNS for table in getattr(recipe.knowledge, key)
        ]
        table_paths += recipe.corpus.exclude_files
        tables = [file for path in table_paths for file in files_at(path, [], "knowledge", {})]
        self._stability.settle_seconds = recipe.refresh.settle
        states = self._stability.scan([*sources, *tables])

        source_paths = [source.path for source in recipe.corpus.sources]
        if any(map(is_url, [*table_paths, *source_paths])):
            self._poll_seconds = BUCKET_POLL_SECONDS
        else:
            self._poll_seconds = POLL_SECONDS + len(states) / 10_000
        if not all(states[path].is_settled for path in tables if path in states):
            return None
        return {
            path: state
            for path, state in states.items()
            if state.is_settled or path.name.lower().endswith(APPENDABLE_SUFFIXES)
        }

    def _write_report(self) -> None:
        from ..report.report import write_report

        self._report_at = NEVER
        if self._drift:
            self._terminal.say(self._drift)
        with self._reporting_errors(), self._workspace.locked(self._terminal.say):
            write_report(self._workspace)

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Failed work is retried when a file changes. A transient error also sets a timer."""
        try:
            yield
        except (TextmillError, OSError) as error:
            if isinstance(error, TransientError | OSError):
                self._retry_at = time.monotonic() + RETRY_SECONDS
            self._print_once([str(error) if isinstance(error, NoTextYet) else f"Error: {error}"])

    def _print_once(self, messages: list[str]) -> None:
        for message in messages:
            if message not in self._printed:
                for line in message.split("\n"):
                    self._terminal.say(line)
        self._printed.update(messages)
