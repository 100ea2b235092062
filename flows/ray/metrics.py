"""Tells Ray Train a training's metrics, so that its dashboard and its callbacks see them."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import ray.train
from ray.train.collective import broadcast_from_rank_zero

from ...schemas.storage.atomic import read_json
from ...trainers.job import Job
from ..tracking.training_monitor import UNREADABLE_FOR_NOW

REPORT_SECONDS = 5.0


@contextmanager
def reporting_metrics(job: Job) -> Iterator[None]:
    """`ray.train.report` waits for all workers, so it is called beside the training's steps.

    The worker of rank 0 reads the history that the trainer writes, and says when to report.
    """
    has_ended = threading.Event()

    def report_until_the_end() -> None:
        reported: dict[str, float] = {}
        is_last = False
        while not is_last:
            message = None
            if job.process_group.is_rank_zero:
                is_last = has_ended.wait(REPORT_SECONDS)
                message = is_last, _latest_metrics(job) or reported
            is_last, metrics = broadcast_from_rank_zero(message)  # pyright: ignore[reportGeneralTypeIssues]
            if metrics != reported:
                ray.train.report(metrics)
                reported = metrics

    thread = threading.Thread(target=report_until_the_end, daemon=True)
    thread.start()
    yield  # after an error, Ray ends the workers, and the thread with them
    has_ended.set()
    thread.join()


def _latest_metrics(job: Job) -> dict[str, float]:
    """The last value of each."""
    metrics: dict[str, float] = {}
    with suppress(*UNREADABLE_FOR_NOW):
        for record in read_json(job.history):
            metrics |= record
    return metrics
