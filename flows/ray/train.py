"""Trains jobs through Ray Train. Checkpoints are each job's own, so any workers can resume."""

import logging
import re
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import ray
import ray.train
from ray.exceptions import RayActorError
from ray.train.backend import Backend, BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ...schemas.errors import TextmillError, TransientError
from ...trainers.job import Job
from ..engine.backend import Slot
from ..report.formatting import resources_line
from .worker import Machine, train_jobs

# Ray would wait for as many workers as before. The run's own retry goes on with those that fit.
NO_RETRIES = ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0)
POLL_SECONDS = 0.05


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of its node


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _SharedGpus


class OneMachineTrainer(DataParallelTrainer):
    def _create_default_callbacks(self) -> list[Any]:
        """Starts no process to free a killed controller's cores, since that ends the run."""
        callbacks = super()._create_default_callbacks()
        return [each for each in callbacks if "PlacementGroupCleaner" not in type(each).__name__]


def train_on_ray(
    job: Job, workers: int, resources: dict[str, float], one_machine: bool, slot: Slot
) -> None:
    """Starts workers for this job alone, as a Ray Train run with its name."""
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        run = TrainRun(job.name, [job], workers, resources, Path(scratch), one_machine)
        run.wait(job.name, slot)


class TrainRun:
    """A group of workers, which start in the background and end with the last of their jobs."""

    def __init__(
        self,
        name: str,
        jobs: Iterable[Job],
        workers: int,
        resources: dict[str, float],
        scratch: Path,
        one_machine: bool,
    ):
        self.workers = workers
        self.resources = resources
        machine = Machine(scratch, Path.home()) if one_machine else None
        # Not TorchTrainer: its rendezvous listens on every interface, and GloVe may need no torch.
        trainer = (OneMachineTrainer if one_machine else DataParallelTrainer)(
            train_jobs,
            train_loop_config={"jobs": jobs, "machine": machine},
            backend_config=_Config(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=name, storage_path=str(scratch), failure_config=NO_RETRIES
            ),
        )
        self.ended = _off_the_main_thread(trainer.fit)

    def wait(self, name: str, slot: Slot, is_done: Callable[[], bool] = lambda: False) -> None:
        """Returns when the run has ended or `is_done`. A failure is that of the model `name`."""
        while not wait([self.ended], POLL_SECONDS).done:
            slot.raise_if_stopping()
            if is_done():
                return
        try:
            self.ended.result()
        except ray.train.TrainingFailedError as error:
            logging.getLogger(__name__).exception("Training %s failed", name)
            raise _explained(error, name, self.workers, self.resources) from None
        except RayActorError:  # Its workers may still hold their cores, so this is not retried.
            raise TextmillError(
                f"{name}: Ray Train's controller was killed. If memory ran out, lower "
                "compute.memory. Run again, which resumes from the last checkpoint."
            ) from None


def _explained(error: Exception, name: str, workers: int, resources: dict[str, float]) -> Exception:
    for failure in getattr(error, "worker_failures", {}).values():
        if isinstance(failure, TextmillError | OSError):
            return failure
    if re.search("timed out|Insufficient", str(getattr(error, "controller_failure", ""))):
        return TextmillError(
            f"{name}: Ray found no room for {workers} workers with {resources_line(resources)} "
            "each. Lower compute.train.workers, or add nodes."
        )
    return TransientError(
        f"{name}: a training worker failed or was lost. The cause is in the workspace's "
        "logs/textmill.log, and the last checkpoint is kept."
    )


def _off_the_main_thread(fit: Callable[[], object]) -> Future[object]:
    """There Ray Train would take Ctrl-C for itself, and for good, and answer it with status 0."""
    ended: Future[object] = Future()

    def call() -> None:
        try:
            ended.set_result(fit())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return ended
