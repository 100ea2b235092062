"""Times the steps of a network whose `budget` has not been turned into steps yet.

Such a job goes to the method's own trainer, so the network, the batches and the devices are those
of the real training. The loop then times some steps, and leaves the trainer by `StepsTimed`.
"""

import time
from collections.abc import Callable
from statistics import fmean
from typing import NoReturn

from ..schemas.methods.neural import MAX_TIMED_STEPS, NeuralSettings
from ..schemas.storage.atomic import read_json, write_json
from .job import Job

MIN_TIMED_STEPS = 4
# Timing ends after this share of the budget or this many seconds, whichever comes first.
BUDGET_SHARE = 0.05
MAX_SECONDS = 30


class StepsTimed(BaseException):
    """Ends a job that was only to be timed. It is no error, so no trainer should catch it."""


def time_steps(
    job: Job[NeuralSettings], budget: float, take_step: Callable[[int], object]
) -> NoReturn:
    """Every worker calls it. Each step's seconds become the job's history."""
    allowed_seconds = min(BUDGET_SHARE * budget, MAX_SECONDS)
    history = []
    for step in range(1, MAX_TIMED_STEPS + 1):
        started = time.perf_counter()
        take_step(step)
        history.append({"step": step, "seconds": time.perf_counter() - started})
        seconds = sum(record["seconds"] for record in history[1:])  # the first step may compile
        if job.process_group.any(step >= MIN_TIMED_STEPS and seconds >= allowed_seconds):
            break
    if job.process_group.is_rank_zero:
        write_json(job.history, history)
    raise StepsTimed


def seconds_per_step(job: Job) -> float:
    """Reads a timed job's result. The earlier steps are left out, as they warm up the caches."""
    history = read_json(job.history)
    return fmean(record["seconds"] for record in history[len(history) // 2 :])
