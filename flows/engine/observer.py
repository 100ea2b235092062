"""What a run tells whoever follows it: a terminal, Prefect, or the submitter of a Ray job."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from ...schemas.errors import TransientError
from ...schemas.workspace.workspace import StageRecord

RETRY_SECONDS = (2.0, 10.0, 30.0)
# An attempt that lasted this long made progress, so the failures before it no longer count.
FORGIVEN_SECONDS = 600
MAX_RETRIES = 20

T = TypeVar("T")


class Progress(NamedTuple):
    unit: str  # what is counted or, with no total, what is going on
    done: int = 0
    total: int = 0
    loss: float | None = None


class Outcome(BaseModel):
    """How a stage or a model ended. It is plain data, since the workspace may be out of reach."""

    name: str
    record: StageRecord
    reused: bool
    metrics: dict[str, Any] = {}
    history: list[dict[str, float]] = []
    verdict: str = ""  # what became of a model's new version, in a sentence or two
    refusal: str = ""  # why it was not published. The other fields are then the published one's
    comparison: list[tuple[str, str]] = []  # each score of the published and the new version


class RetryPolicy:
    """Only transient errors are retried, each time after a longer pause."""

    def __init__(self) -> None:
        self._recent_failures = 0
        self._all_failures = 0
        self._last_failure = time.monotonic()

    def pause_after(self, error: object) -> float | None:
        """The seconds to wait before the next attempt, or None to give up."""
        if time.monotonic() - self._last_failure > FORGIVEN_SECONDS:
            self._recent_failures = 0
        self._last_failure = time.monotonic()
        self._recent_failures += 1
        self._all_failures += 1
        if not isinstance(error, TransientError):
            return None
        if self._recent_failures > len(RETRY_SECONDS) or self._all_failures > MAX_RETRIES:
            return None
        return RETRY_SECONDS[self._recent_failures - 1]


# Brings one node up to date, and reports to the observer that it is given.
NodeWork = Callable[["Observer"], Outcome]


class Observer:
    """This one shows nothing. Any method may be called from any thread."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        """For something that needs the user's attention, though the run goes on."""
        self.say(text)

    def advance(self, progress: Progress) -> None:
        """Only an observer that `working` has given knows whose progress it is."""

    def finished(self, outcome: Outcome) -> None:
        pass

    @contextmanager
    def working(self, name: str, inputs: Sequence[str]) -> Iterator["Observer"]:
        """Gives the observer of one attempt at one node."""
        yield self

    def follow(self, name: str, inputs: Sequence[str], work: NodeWork) -> Outcome:
        """Does one node's work, with retries. `inputs` are the names of the nodes that it needs."""
        return with_retries(lambda: self.attempt(name, inputs, work), self)

    def attempt(self, name: str, inputs: Sequence[str], work: NodeWork) -> Outcome:
        with self.working(name, inputs) as observer:
            outcome = work(observer)
        self.finished(outcome)
        return outcome


def with_retries(work: Callable[[], T], observer: Observer) -> T:
    policy = RetryPolicy()
    while True:
        try:
            return work()
        except TransientError as error:
            pause = policy.pause_after(error)
            if pause is None:
                raise
            observer.say(f"{error} Trying again.")
            time.sleep(pause)
