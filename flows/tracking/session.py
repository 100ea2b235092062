"""Feeds a training's history to the recipe's trackers.

They live beside the run, and not in its workers, so only this machine needs their credentials.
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
from .trackers import TRACKERS, Record, Subject, Tracker

UPLOAD_SECONDS = 60


class Tracking:
    """One attempt at a training. It logs the whole history, also what came before a checkpoint.

    A tracker that cannot start stops the run. One that fails later is reported and left out.
    """

    def __init__(self, names: list[str], subject: Subject, logs: Location, observer: Observer):
        self.records = 0
        self.metrics: dict[str, Any] | None = None
        self._names, self._subject, self._logs, self._observer = names, subject, logs, observer
        self._trackers: dict[str, Tracker] = {}
        self._mirrors: dict[Path, Url] = {}
        self._uploaded = time.monotonic()

    def __enter__(self) -> Self:
        for name in dict.fromkeys(self._names):
            try:
                self._trackers[name] = TRACKERS[name](self._subject, self._folder(name))
            except Exception as error:
                self.__exit__()
                if isinstance(error, TextmillError):
                    raise
                raise TextmillError(f"tracking: {name} cannot start: {_cause(error)}") from None
        return self

    def __exit__(self, *_: object) -> None:
        scores = None if self.metrics is None else dict(_numbers(self.metrics, "final"))
        self._each(lambda tracker: tracker.close(scores))
        self._upload()
        for folder in self._mirrors:
            remove_folder(folder)

    def catch_up(self, history: list[Record]) -> None:
        new, self.records = history[self.records :], max(self.records, len(history))
        self._each(lambda tracker: tracker.log(new))
        if time.monotonic() - self._uploaded > UPLOAD_SECONDS:
            self._upload()

    def _folder(self, name: str) -> Path:
        folder = self._logs / name
        if name == "tensorboard":  # a second file of events would draw each point twice
            folder = folder / self._subject.model / self._subject.key
            remove_events(folder)
        if isinstance(folder, Url):
            self._mirrors[mirror := Path(tempfile.mkdtemp(prefix="textmill-"))] = folder
            if name == "mlflow":  # all its runs share one database
                copy_folder(folder, mirror)
            return mirror
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _each(self, action: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self._trackers.items()):
            try:
                action(tracker)
            except Exception as error:
                logging.getLogger(__name__).exception("%s failed", name)
                self._observer.say(f"Logging to {name} has stopped: {_cause(error)}")
                del self._trackers[name]

    def _upload(self) -> None:
        self._uploaded = time.monotonic()
        for mirror, folder in self._mirrors.items():
            try:
                copy_folder(mirror, folder)
            except (TextmillError, OSError) as error:
                self._observer.say(f"The logs were not uploaded: {error}")


def _numbers(metrics: dict[str, Any], prefix: str) -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}/{name}")
        elif isinstance(value, int | float):
            yield f"{prefix}/{name}", value


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:300] or type(error).__name__
