"""Follows a training through the files that it writes, on whichever machine it runs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...schemas.errors import TextmillError
from ...schemas.storage.atomic import read_json
from ...schemas.storage.paths import Url
from ...trainers.job import Job
from ..engine.observer import Observer, Progress
from .session import TrackingSession

DISK_POLL_SECONDS = 0.25
BUCKET_POLL_SECONDS = 2.0
# A file may not be there yet, and an object may be replaced while it is read.
UNREADABLE_FOR_NOW = (OSError, ValueError, TextmillError)


@contextmanager
def monitoring(job: Job, observer: Observer, tracking: TrackingSession) -> Iterator[None]:
    """Passes the job's progress to the observer, and its history to the trackers."""
    for stale in (job.progress, job.history):
        stale.unlink(missing_ok=True)
    has_ended = threading.Event()
    notices_said = 0

    def poll() -> None:
        nonlocal notices_said
        with suppress(*UNREADABLE_FOR_NOW):
            now = read_json(job.progress)
            for notice in now["notices"][notices_said:]:
                observer.say(f"{job.name}: {notice}")
            notices_said = len(now["notices"])
            observer.advance(Progress(now["unit"], now["done"], now["total"], now["loss"]))
            if now["records"] > tracking.records:
                tracking.catch_up(read_json(job.history))

    def keep_polling() -> None:
        pause = BUCKET_POLL_SECONDS if isinstance(job.progress, Url) else DISK_POLL_SECONDS
        while not has_ended.wait(pause):
            poll()

    thread = threading.Thread(target=keep_polling, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
        poll()
        with suppress(*UNREADABLE_FOR_NOW):
            tracking.catch_up(read_json(job.history))
