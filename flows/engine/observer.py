"""What a run tells whoever follows it: a terminal, Prefect, or the submitter of a Ray job."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from pydantic import BaseModel

from ...schemas.errors import TransientError
from ...schemas.workspace.workspace import StageRecord

RETRY_SECONDS = (2.0, 10.0, 30.0)
# An attempt that lasted so long got somewhere, and is not held against the next ones.
FORGIVEN_SECONDS = 600
MOST_RETRIES = 20


class Progress(NamedTuple):
    unit: str  # with no total, what is going on
    done: int = 0
    total: int = 0
    loss: float | None = None


class Outcome(BaseModel):
    """Of a stage or a model. It is plain data, since the workspace may be out of reach."""

    name: str
    record: StageRecord
    reused: bool
    metrics: dict[str, Any] = {}
    history: list[dict[str, float]] = []
    verdict: str = ""  # what became of a model's new version, in a sentence or two
    refusal: str = ""  # why it was not published. The other fields are then the published one's
    comparison: list[tuple[str, str]] = []  # each score of the published and the new version


class Patience:
    """Decides whether failed work is tried again."""

    def __init__(self) -> None:
        self._failures, self._in_all, self._since = 0, 0, time.monotonic()

    def pause_after(self, error: object) -> float | None:
        if time.monotonic() - self._since > FORGIVEN_SECONDS:
            self._failures = 0
        self._failures, self._since = self._failures + 1, time.monotonic()
        self._in_all += 1
        within = self._failures <= len(RETRY_SECONDS) and self._in_all <= MOST_RETRIES
        if isinstance(error, TransientError) and within:
            return RETRY_SECONDS[self._failures - 1]
        return None


class Observer:
    """This one shows nothing. `say` and `advance` may be called from any thread."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        """Of something that needs the user's attention, though the run goes on."""
        self.say(text)

    def advance(self, progress: Progress) -> None:
        pass

    def finished(self, outcome: Outcome) -> None:
        pass

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        yield

    def follow(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        """Does the work of one stage or model, and again after a passing fault."""
        patience = Patience()
        while True:
            try:
                return self.attempt(name, work)
            except TransientError as fault:
                if (pause := patience.pause_after(fault)) is None:
                    raise
                self.say(f"{fault} Trying again.")
                time.sleep(pause)

    def attempt(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        with self.working(name):
            outcome = work()
        self.finished(outcome)
        return outcome
