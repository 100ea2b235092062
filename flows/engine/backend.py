"""Where stages and trainings are carried out. This backend uses one process, and no Ray."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...schemas.config.compute import Compute
from ...schemas.machine import cores
from ...schemas.workspace.artifacts import Part
from ...trainers import methods
from ...trainers.job import Job
from .observer import Observer, Progress


class Backend:
    def __init__(self, compute: Compute, observer: Observer):
        self.compute, self.observer = compute, observer

    def run_stage(self, transform: Any, inputs: Sequence[Sequence[Part]]) -> list[Part]:
        from ...transforms.engine.pool import Pool

        return Pool(self.compute.data_workers_here(), self.count).run(transform, *inputs)

    def train(self, job: Job) -> None:
        train = self.compute.train
        # A recipe that was written for a cluster may ask for more than this machine has.
        threads = train.workers * train.threads if train.threads else cores()
        threads = min(threads, max(cores(), train.threads or 1))
        methods.train(replace(job, threads=threads, memory=self.compute.memory))

    def count(self, unit: str, done: int, total: int) -> None:
        self.observer.advance(Progress(unit, done, total))
