"""A training's record of itself, which whoever started it can follow from another machine."""

import time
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
        self._write_times: dict[Location, float] = {}
        self._records_written = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._write(self.job.history, self.history, pause=0)

    def record(self, step: int, values: dict[str, float]) -> None:
        self.history.append({"step": step, **values})

    def advance(self, step: int, loss: float | None = None) -> None:
        job = self.job
        has_new_records = len(self.history) > self._records_written
        if has_new_records and self._write(job.history, self.history, LONG_PAUSE_SECONDS):
            self._records_written = len(self.history)
        progress = {
            "done": step,
            "total": self.total,
            "unit": f"{self.unit} of {job.turn}" if job.turn else self.unit,
            "loss": loss,
            "records": self._records_written,
            "notices": job.notices,
        }
        pause = LONG_PAUSE_SECONDS if isinstance(job.progress, Url) else SHORT_PAUSE_SECONDS
        self._write(job.progress, progress, pause)

    def _write(self, path: Location, value: object, pause: float) -> bool:
        """Gives False if it is too soon, or if another worker does the writing."""
        last = self._write_times.get(path)
        if not self.job.process_group.is_rank_zero or (last and time.monotonic() - last < pause):
            return False
        # Neither is worth a training. Windows refuses while the monitor has the file open.
        with suppress(PermissionError, TransientError):
            write_json(path, value, sync=False)
        self._write_times[path] = time.monotonic()
        return True
