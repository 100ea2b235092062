"""A training's record of itself, which whoever started it can follow from another machine."""

import time
from contextlib import suppress
from typing import Self

from ..schemas.errors import TransientError
from ..schemas.storage.atomic import write_json
from ..schemas.storage.paths import Location, Url
from .job import Job

# Between two writes of the progress to a disk. The history, and a bucket, wait ten times as long.
PAUSE_SECONDS = 0.2

History = list[dict[str, float]]


class MetricsLog:
    """A resumed run starts from its checkpoint's history, so curves have no gaps or repeats."""

    def __init__(self, job: Job, total: int, unit: str, history: History):
        self.job, self.total, self.unit, self.history = job, total, unit, history
        self._written: dict[Location, float] = {}
        self._records = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write(self.job.history, self.history, 0)

    def record(self, step: int, values: dict[str, float]) -> None:
        self.history.append({"step": step, **values})

    def advance(self, step: int, loss: float | None = None) -> None:
        job = self.job
        if len(self.history) > self._records and self._write(job.history, self.history, 10):
            self._records = len(self.history)
        unit = f"{self.unit} of {job.turn}" if job.turn else self.unit
        progress = {"done": step, "total": self.total, "unit": unit, "loss": loss}
        pauses = 10 if isinstance(job.progress, Url) else 1
        self._write(job.progress, progress | {"records": self._records}, pauses)

    def _write(self, place: Location, value: object, pauses: int) -> bool:
        last = self._written.get(place)
        if not self.job.process_group.is_rank_zero or (
            last and time.monotonic() - last < pauses * PAUSE_SECONDS
        ):
            return False
        # Neither is worth a training. Windows refuses while the watcher has the file open.
        with suppress(PermissionError, TransientError):
            write_json(place, value, sync=False)
        self._written[place] = time.monotonic()
        return True
