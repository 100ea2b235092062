"""A training's record of itself: its history, TensorBoard's logs and the progress file."""

import shutil
import time
from typing import Any, Self

from ..schemas.files import write_json
from .job import Job


class Journal:
    """A resumed run starts from its checkpoint's history, so curves have no gaps or repeats."""

    def __init__(self, job: Job, total: int, unit: str, history: list[dict[str, float]]):
        self.job, self.total, self.unit = job, total, unit
        self.history: list[dict[str, float]] = []
        self._board: Any = None
        self._shown = 0.0
        if job.tensorboard and job.rank == 0:
            from tensorboard.summary import Writer

            shutil.rmtree(job.tensorboard, ignore_errors=True)
            self._board = Writer(str(job.tensorboard))
        for record in history:
            self.record(int(record["step"]), {k: v for k, v in record.items() if k != "step"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._board:
            self._board.close()

    def record(self, step: int, values: dict[str, float]) -> None:
        self.history.append({"step": step, **values})
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, step)
            self._board.flush()

    def advance(self, step: int, loss: float) -> None:
        """Whoever started the job watches this file, in whichever process the job runs."""
        if self.job.rank == 0 and time.monotonic() - self._shown > 0.2:
            progress = {"done": step, "total": self.total, "unit": self.unit, "loss": loss}
            try:
                write_json(self.job.progress, progress, sync=False)
            except PermissionError:  # Windows, while the watcher has it open
                return
            self._shown = time.monotonic()
