"""What a run shows in the terminal while it works."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from .engine.observer import Observer, Outcome, Progress
from .report.formatting import drops_line, duration, pace, printable, record_line

# Where there is no terminal to redraw, such as in a log, a long step prints a line this often.
PLAIN_SECONDS = 30
MAX_NOTES = 5
INDENT = " " * 24  # to below a stage's summary


def new_console() -> Console:
    """Users' text is never read as markup, and long paths stay whole."""
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


class Terminal(Observer):
    """Prints a line for each node that ends, and below them a bar for each that is running."""

    def __init__(self) -> None:
        self.console = new_console()
        self.bars = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(20),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            bars.TimeRemainingColumn(),
            console=self.console,
            transient=True,
            disable=not (self.console.is_terminal or self.console.is_jupyter),
        )
        self._lock = threading.Lock()
        self._running = 0

    def say(self, text: str) -> None:
        self.console.print(printable(text), style="dim")

    def warn(self, text: str) -> None:
        self.console.print(printable(text), style="yellow")

    def finished(self, outcome: Outcome) -> None:
        record = outcome.record
        if outcome.refusal:
            status = "refused"
        elif outcome.reused:
            status = "reused"
        else:
            status = duration(record.seconds)
        notes = []
        if not outcome.reused:
            notes = list(filter(None, [drops_line(record.counters), *record.notes]))

        with self._lock:  # so that the lines of two nodes do not mix
            name = (f"{outcome.name:<13}", "bold")
            self.console.print(Text.assemble(name, (f"{status:>9}  ", "dim"), record_line(record)))
            if outcome.verdict:
                tell = self.warn if outcome.refusal else self.say
                tell(INDENT + outcome.verdict)
            for note in notes[:MAX_NOTES]:
                self.say(INDENT + note)
            if len(notes) > MAX_NOTES:
                self.say(f"{INDENT}{len(notes) - MAX_NOTES:,} more notes are in the report.")

    @contextmanager
    def working(self, name: str, inputs: Sequence[str]) -> Iterator[Observer]:
        with self._lock:
            bar = _NodeBar(self, name)
            self._running += 1
            if self._running == 1 and not self.bars.disable:
                self.bars.start()
        try:
            yield bar
        finally:
            with self._lock:
                self.bars.remove_task(bar.task)
                self._running -= 1
                if not self._running and not self.bars.disable:
                    self.bars.stop()


class _NodeBar(Observer):
    def __init__(self, terminal: Terminal, name: str):
        self._terminal = terminal
        self._name = name
        self._unit = ""
        self._last_printed = time.monotonic()
        self.task = terminal.bars.add_task(name, total=None, detail="starting")

    def say(self, text: str) -> None:
        self._terminal.say(text)

    def warn(self, text: str) -> None:
        self._terminal.warn(text)

    def advance(self, progress: Progress) -> None:
        unit, done, total, loss = progress
        live, console = self._terminal.bars, self._terminal.console
        if unit != self._unit:  # its rate and the time left are measured anew
            live.remove_task(self.task)
            self.task = live.add_task(self._name, total=total or None, completed=done, detail=unit)
            self._unit = unit
        if not total:
            return
        task = next(task for task in live.tasks if task.id == self.task)
        details = [f"{done:,}/{total:,} {unit}"]
        if task.speed:
            details.append(pace(task.speed))
        if loss is not None:
            details.append(f"loss {loss:.3f}")
        live.update(self.task, completed=done, total=total, detail=", ".join(details))
        if not console.is_terminal and time.monotonic() - self._last_printed > PLAIN_SECONDS:
            if task.time_remaining:
                details.append(f"{duration(task.time_remaining)} left")
            console.print(f"  {self._name}: {', '.join(details)}")
            self._last_printed = time.monotonic()
