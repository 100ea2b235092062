"""Follows a training through the files that it writes, on whichever machine it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Url
from ...trainers.job import Job
from ..engine.observer import Observer, Progress
from .session import Tracking

# A file may not be there yet, and an object may be replaced while it is read.
_NOT_YET = (OSError, ValueError, TextmillError)


@contextmanager
def following(job: Job, observer: Observer, tracking: Tracking) -> Iterator[None]:
    for stale in (job.progress, job.history):
        stale.unlink(missing_ok=True)
    over = threading.Event()

    def watch() -> None:
        while not over.wait(2 if isinstance(job.progress, Url) else 0.25):
            with suppress(*_NOT_YET):
                now = read_json(job.progress)
                observer.advance(Progress(now["unit"], now["done"], now["total"], now["loss"]))
                if now["records"] > tracking.records:
                    tracking.catch_up(read_json(job.history))

    (watcher := threading.Thread(target=watch, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
        with suppress(*_NOT_YET):
            tracking.catch_up(read_json(job.history))
