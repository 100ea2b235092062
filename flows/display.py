"""What a run shows in the terminal while it works."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from ..schemas.files import read_json
from ..schemas.workspace import Record
from ..trainers.job import Job
from .wording import duration, printable, record_line

# Where there is no terminal to redraw, such as in a log, a long step prints a line this often.
PLAIN_SECONDS = 30


def new_console() -> Console:
    """Users' text is never read as markup, and long paths stay whole."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


class Bar:
    def __init__(self, console: Console, progress: Progress, name: str, doing: str):
        self._console, self._progress, self._name = console, progress, name
        self._task = progress.add_task(name, total=None, detail=doing)
        self._unit, self._printed = "", time.monotonic()

    def show(self, unit: str, done: int, total: int, more: str = "") -> None:
        if unit != self._unit:
            self._progress.reset(self._task, total=total, completed=done)
            self._unit = unit
        speed, left = self._progress.tasks[0].speed, self._progress.tasks[0].time_remaining
        detail = f"{done:,}/{total:,} {unit}" + (f", {speed:.1f}/s" if speed else "") + more
        self._progress.update(self._task, completed=done, total=total, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._printed > PLAIN_SECONDS:
            self._console.print(f"  {self._name}: {detail}, {duration(left or 0)} left")
            self._printed = time.monotonic()


class Display:
    def __init__(self) -> None:
        self.console = new_console()

    def say(self, text: str) -> None:
        self.console.print(text, style="dim")

    def finished(self, name: str, record: Record, reused: bool) -> str:
        took = "reused" if reused else duration(record.seconds)
        detail = record_line(record)
        line = Text.assemble((f"{name:<13}", "bold"), (f"{took:>9}  ", "dim"), detail)
        self.console.print(line)
        for note in [] if reused else record.notes[:5]:
            self.say(f"{'':24}{printable(note)}")
        if not reused and len(record.notes) > 5:
            self.say(f"{'':24}{len(record.notes) - 5:,} more notes are in the report.")
        return line.plain

    @contextmanager
    def bar(self, name: str, doing: str = "starting") -> Iterator[Bar]:
        with Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=not (self.console.is_terminal or self.console.is_jupyter),
        ) as progress:
            yield Bar(self.console, progress, name, doing)

    @contextmanager
    def watching(self, job: Job) -> Iterator[None]:
        """A bar that follows the job's progress file, wherever the job runs."""
        job.progress.unlink(missing_ok=True)
        over = threading.Event()

        def watch(bar: Bar) -> None:
            while not over.wait(0.25):
                with suppress(OSError):
                    now = read_json(job.progress)
                    bar.show(now["unit"], now["done"], now["total"], f", loss {now['loss']:.3f}")

        with self.bar(job.name) as bar:
            watcher = threading.Thread(target=watch, args=(bar,), daemon=True)
            watcher.start()
            try:
                yield
            finally:
                over.set()
                watcher.join()
