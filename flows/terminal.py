"""What a run shows in the terminal while it works."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from .engine.observer import Observer, Outcome, Progress
from .report.formatting import drops_line, duration, pace, printable, record_line

# Where there is no terminal to redraw, such as in a log, a long step prints a line this often.
PLAIN_SECONDS = 30


def new_console() -> Console:
    """Users' text is never read as markup, and long paths stay whole."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


class Bar:
    def __init__(self, console: Console, name: str):
        self._console, self._name = console, name
        self.live = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(20),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            disable=not (console.is_terminal or console.is_jupyter),
        )
        self._task = self.live.add_task(name, total=None, detail="starting")
        self._unit, self._printed = "", time.monotonic()

    def show(self, progress: Progress) -> None:
        unit, done, total, loss = progress
        if unit != self._unit:
            self.live.remove_task(self._task)
            self._task = self.live.add_task(self._name, True, total or None, done, detail=unit)
            self._unit = unit
        if not total:
            return
        speed, left = self.live.tasks[0].speed, self.live.tasks[0].time_remaining
        detail = f"{done:,}/{total:,} {unit}"
        detail += f", {pace(speed)}" if speed else ""
        detail += "" if loss is None else f", loss {loss:.3f}"
        self.live.update(self._task, completed=done, total=total, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._printed > PLAIN_SECONDS:
            detail += f", {duration(left)} left" if left else ""
            self._console.print(f"  {self._name}: {detail}")
            self._printed = time.monotonic()


class Terminal(Observer):
    def __init__(self) -> None:
        self.console = new_console()
        self._bar: Bar | None = None

    def say(self, text: str) -> None:
        self.console.print(printable(text), style="dim")

    def warn(self, text: str) -> None:
        self.console.print(printable(text), style="yellow")

    def advance(self, progress: Progress) -> None:
        if self._bar:
            self._bar.show(progress)

    def finished(self, outcome: Outcome) -> None:
        record, notes = outcome.record, [] if outcome.reused else outcome.record.notes
        took = "reused" if outcome.reused else duration(record.seconds)
        took = "refused" if outcome.refusal else took
        name = (f"{outcome.name:<13}", "bold")
        self.console.print(Text.assemble(name, (f"{took:>9}  ", "dim"), record_line(record)))
        if not outcome.reused and (drops := drops_line(record.counters)):
            notes = [drops, *notes]
        if outcome.verdict:
            (self.warn if outcome.refusal else self.say)(f"{'':24}{outcome.verdict}")
        for note in notes[:5]:
            self.say(f"{'':24}{note}")
        if len(notes) > 5:
            self.say(f"{'':24}{len(notes) - 5:,} more notes are in the report.")

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        self._bar = Bar(self.console, name)
        try:
            with self._bar.live:
                yield
        finally:
            self._bar = None
