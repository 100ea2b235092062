"""Feeds a training's history to the recipe's trackers.

Trackers run in the main process, not in the workers, so only this machine needs their credentials.
"""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from ...schemas.errors import TextmillError
from ...schemas.storage.paths import Location, Url, copy_folder, remove_folder
from ...schemas.workspace.ownership import remove_events
from ..engine.observer import Observer
from .trackers import TRACKERS, Record, TrackedTraining, Tracker

UPLOAD_SECONDS = 60


class TrackingSession:
    """One attempt at a training. It logs the whole history, also what came before a checkpoint.

    A tracker that cannot start stops the run. One that fails later is reported and left out.
    """

    def __init__(
        self, names: list[str], subject: TrackedTraining, logs: Location, observer: Observer
    ):
        self.records = 0  # how many of the history's records have been logged
        self.metrics: dict[str, Any] | None = None  # set if the training succeeds
        self._names = names
        self._subject = subject
        self._logs = logs
        self._observer = observer
        self._trackers: dict[str, Tracker] = {}
        # Trackers write only to disks, so each folder in a bucket has a local mirror.
        self._mirrors: dict[Path, Url] = {}
        self._uploaded_at = time.monotonic()

    def __enter__(self) -> Self:
        for name in dict.fromkeys(self._names):
            try:
                self._trackers[name] = TRACKERS[name](self._subject, self._prepare_folder(name))
            except Exception as error:
                self.__exit__()
                if isinstance(error, TextmillError):
                    raise
                raise TextmillError(
                    f"tracking: {name} cannot start: {_first_line(error)}"
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        scores = None if self.metrics is None else dict(_flatten_numbers(self.metrics, "final"))
        self._call_trackers(lambda tracker: tracker.close(scores))
        self._upload()
        for folder in self._mirrors:
            remove_folder(folder)

    def catch_up(self, history: list[Record]) -> None:
        """Logs the records that have been added to the history since the last call."""
        new = history[self.records :]
        self.records += len(new)
        self._call_trackers(lambda tracker: tracker.log(new))
        if time.monotonic() - self._uploaded_at > UPLOAD_SECONDS:
            self._upload()

    def _prepare_folder(self, name: str) -> Path:
        folder = self._logs / name
        if name == "tensorboard":  # a second file of events would draw each point twice
            folder = folder / self._subject.model / self._subject.key
            remove_events(folder)
        if isinstance(folder, Url):
            mirror = Path(tempfile.mkdtemp(prefix="textmill-"))
            self._mirrors[mirror] = folder
            if name == "mlflow":  # all its runs share one database
                copy_folder(folder, mirror)
            return mirror
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _call_trackers(self, action: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                action(tracker)
            except Exception as error:
                logging.getLogger(__name__).exception("%s failed", name)
                self._observer.say(f"Logging to {name} has stopped: {_first_line(error)}")
                del self._trackers[name]

    def _upload(self) -> None:
        self._uploaded_at = time.monotonic()
        for mirror, folder in self._mirrors.items():
            try:
                copy_folder(mirror, folder)
            except (TextmillError, OSError) as error:
                self._observer.say(f"The logs were not uploaded: {error}")


def _flatten_numbers(metrics: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from _flatten_numbers(value, f"{prefix}/{name}")
        elif isinstance(value, int | float):
            yield f"{prefix}/{name}", value


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300] or type(error).__name__
