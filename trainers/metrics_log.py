"""A training's record of itself, which whoever started it can follow from another machine."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from ..schemas.errors import TransientError
from ..schemas.storage.atomic import write_json
from ..schemas.storage.paths import Location, Url
from .job import Job

# The least time between two writes of a file. The progress on a disk is cheap to write.
SHORT_PAUSE_SECONDS = 0.2
LONG_PAUSE_SECONDS = 2.0

History = list[dict[str, float]]
DEV_SCORE = "dev/score"  # in the history of a fine-tuning that its dev score stops


class MetricsLog:
    """A resumed run starts from its checkpoint's history, so curves have no gaps or repeats."""

    def __init__(self, job: Job, total: int, unit: str, history: History):
        self.job = job
        self.total = total
        self.unit = unit
        self.history = history
        self._thread = ThreadPoolExecutor(1, "textmill-log")  # No step waits for a bucket.
        self._writes: dict[Location, tuple[float, Future[None]]] = {}  # each file's last one
        self._records_written = 0
        self._progress: dict[str, object] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        if self.job.process_group.is_rank_zero:
            if self._progress:  # The last notices may have come too soon after the others.
                _try_to_write(self.job.progress, self._progress | {"notices": self.job.notices})
            _try_to_write(self.job.history, self.history)

    def record(self, step: int, values: dict[str, float]) -> None:
        self.history.append({"step": step, **values})

    def advance(self, step: int, loss: float | None = None) -> None:
        job = self.job
        has_new_records = len(self.history) > self._records_written
        if has_new_records and self._write(job.history, [*self.history], LONG_PAUSE_SECONDS):
            self._records_written = len(self.history)
        self._progress = {
            "done": step,
            "total": self.total,
            "unit": f"{self.unit} of {job.turn}" if job.turn else self.unit,
            "loss": loss,
            "records": self._records_written,
            "notices": [*job.notices],
        }
        pause = LONG_PAUSE_SECONDS if isinstance(job.progress, Url) else SHORT_PAUSE_SECONDS
        self._write(job.progress, self._progress, pause)

    def _write(self, path: Location, value: object, pause: float) -> bool:
        """Gives False if it is too soon, or if another worker does the writing."""
        if not self.job.process_group.is_rank_zero:
            return False
        if path in self._writes:
            started, write = self._writes[path]
            if time.monotonic() - started < pause or not write.done():
                return False
            write.result()
        self._writes[path] = time.monotonic(), self._thread.submit(_try_to_write, path, value)
        return True


def _try_to_write(path: Location, value: object) -> None:
    # Neither is worth a training. Windows refuses while the monitor has the file open.
    with suppress(PermissionError, TransientError):
        write_json(path, value, sync=False)
