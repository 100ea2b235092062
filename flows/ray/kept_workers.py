"""Ray Train's workers on this machine, kept from one model to the next.

Starting them takes longer than training a small model, since Ray Train starts five processes that
each import its libraries. So one run of Ray Train trains all the jobs that are posted to it.
"""

import pickle
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import ray.train
from ray import cloudpickle

from ...schemas.storage.atomic import atomic_write
from ...trainers.job import Job
from ..engine.backend import Slot
from .train import POLL_SECONDS, TrainRun

CLOSING_SECONDS = 60


@dataclass(frozen=True)
class Mailbox:
    """A folder in which the driver posts numbered jobs, and the workers mark them as done."""

    folder: Path

    def post(self, number: int, job: Job | None) -> None:
        """None ends the workers."""
        with atomic_write(self.folder / f"job-{number}", sync=False) as path:
            path.write_bytes(cloudpickle.dumps(job))  # pyright: ignore[reportPrivateImportUsage]

    def count_done(self, number: int) -> int:
        return len(list(self.folder.glob(f"done-{number}-*")))

    def __iter__(self) -> Iterator[Job]:
        """A worker has done a job when it asks for the next."""
        rank = ray.train.get_context().get_world_rank()
        for number in count():
            path = self.folder / f"job-{number}"
            while self.folder.exists() and not path.exists():
                time.sleep(POLL_SECONDS)
            job = pickle.loads(path.read_bytes())
            if not job:
                return
            yield job
            (self.folder / f"done-{number}-{rank}").touch()


class KeptWorkers:
    def __init__(self, workers: int, resources: dict[str, float]):
        """They start in the background."""
        self._scratch = tempfile.TemporaryDirectory(prefix="textmill-", ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        self._mailbox = Mailbox(folder)
        self._run = TrainRun("textmill", self._mailbox, workers, resources, folder, True)
        self._posted = 0
        self._is_busy = False

    def can_serve(self, workers: int, resources: dict[str, float]) -> bool:
        """After a failure, the workers have ended."""
        run = self._run
        return not run.ended.done() and (run.workers, run.resources) == (workers, resources)

    def train(self, job: Job, slot: Slot) -> None:
        number = self._posted
        self._mailbox.post(number, job)
        self._posted += 1
        self._is_busy = True
        self._run.wait(
            job.name, slot, lambda: self._mailbox.count_done(number) == self._run.workers
        )
        self._is_busy = False

    def dismiss(self) -> None:
        """They end in the background."""
        self._mailbox.post(self._posted, None)

    def close(self) -> None:
        """It does not wait for a training that was interrupted."""
        self.dismiss()
        if not self._is_busy:
            wait([self._run.ended], CLOSING_SECONDS)
        self._scratch.cleanup()
