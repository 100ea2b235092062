"""The backend of a flow: training on Ray Train, and on a cluster the data steps as Ray tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Self

from ...schemas.config.compute import Compute
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.config.tasks import TaskSettings
from ...schemas.errors import TextmillError
from ...schemas.machine import cores, installed_memory
from ...schemas.memory import TASK_BYTES, memory_budget
from ...schemas.storage.paths import is_url
from ...schemas.workspace.artifacts import Part
from ...trainers.job import Job
from ...trainers.methods import method_of
from ..engine.backend import Backend
from ..engine.observer import Observer, Progress
from ..engine.run_options import RunOptions
from ..engine.runner import Result, Run
from ..graph.nodes import Node
from ..logs import logging_to
from ..report.formatting import resources_line
from . import cluster
from .cluster import RayNode
from .connection import RayConnection

if TYPE_CHECKING:
    from ...trainers.trials import Trial, TrialResult
    from ...transforms.engine.steps import StageTransform

FIRST_TASKS = 16  # that wait for a cluster which has no room yet
MAX_AT_ONCE = 16  # nodes of the graph, unless `compute.concurrency` is set
IDLE_RAY_BYTES = 3 << 30  # with one group of workers

_STARTED_EARLY: ContextVar[RayConnection | None] = ContextVar("started_early", default=None)


def run_with_ray_backend(
    recipe: Recipe, options: RunOptions, observer: Observer, wait: bool
) -> Result:
    run = Run(recipe, options)
    compute = recipe.compute
    if "mlflow" in recipe.tracking and is_url(recipe.workspace):
        # Each training uploads its own copy of MLflow's one database.
        compute = compute.model_copy(update={"concurrency": 1})
    with (
        logging_to(run.workspace),
        RayBackend(compute, observer, run.checked.shared_files) as backend,
    ):
        return run.execute(backend, observer, wait)


@contextmanager
def starting_early(run: Run) -> Iterator[None]:
    """Starts the workers of a model that is sure to train, beside Prefect and the data stages.

    The backend that is made within the block takes them over.
    """
    compute = run.recipe.compute
    with RayBackend(compute, Observer(), run.checked.shared_files) as backend:
        has_room = installed_memory() - memory_budget(compute.memory) >= IDLE_RAY_BYTES
        if backend.keeps_workers and has_room and (model := run.first_new_model()):
            backend.start_workers(model)
        token = _STARTED_EARLY.set(backend.connection if backend.connection.is_open else None)
        try:
            yield
        finally:
            _STARTED_EARLY.reset(token)


class WorkerRequest(NamedTuple):
    """What a training asks of Ray."""

    workers: int
    threads: int  # of each worker
    resources: dict[str, float]  # of each worker


class RayBackend(Backend):
    def __init__(self, compute: Compute, observer: Observer, shared_files: Sequence[str]):
        super().__init__(compute, observer)
        self.connection = _STARTED_EARLY.get() or RayConnection(compute, shared_files)
        self._is_local = compute.ray == "local"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    @property
    def concurrency(self) -> int:
        compute = self.compute
        each_takes_all = self._is_local and not (compute.train.threads or compute.data.workers)
        return 1 if each_takes_all else compute.concurrency or MAX_AT_ONCE

    @property
    def keeps_workers(self) -> bool:
        """Idle workers would hold on to what other trainings, or a cluster's other users, need."""
        return self._is_local and self.concurrency == 1

    def start_workers(self, settings: ModelSettings) -> None:
        nodes = self.connection.living_nodes(self.observer)
        workers, _, resources = self._request(settings)
        if cluster.room_for(resources, nodes) >= workers:
            self.connection.kept_workers(workers, resources)

    def wind_down(self) -> None:
        self.connection.dismiss_workers()

    def share_of(self, node: Node, is_idle: bool) -> float:
        if not node.is_model and self.compute.beam:
            return 1.0  # nothing says how much a runner takes, and only the main thread cancels it
        if not node.is_model and self._is_local:
            workers = self.compute.local_data_workers()
            return max(workers / cores(), workers * TASK_BYTES / memory_budget(self.compute.memory))
        if not (self.connection.is_open or is_idle):
            return 1.0  # starting Ray changes this process's environment for a moment
        nodes = self.connection.living_nodes(self.observer)
        if node.is_model:
            workers, _, resources = self._request(node.model)
        else:
            workers, resources = self.compute.data.workers, self._data_resources
        room = cluster.room_for(resources, nodes)
        return workers / room if workers and room else 1.0

    def search(self, trials: Sequence["Trial"]) -> list["TrialResult"]:
        """Each trial has one worker, with what its training or its judge asks for."""
        self.connection.living_nodes(self.observer)
        self.connection.end_workers()
        resources: dict[str, float] = {}
        for job in filter(None, [trials[0].judge, trials[0].job]):
            resources |= self._request(job.settings).resources
        return self._tune(trials, resources, self._is_local)

    @property
    def _data_resources(self) -> dict[str, float]:
        return {"CPU": 1} | self.compute.data.resources

    def _run_stage(
        self, transform: "StageTransform", inputs: Sequence[Sequence[Part]]
    ) -> list[Part]:
        if self.compute.beam:
            from ...transforms.engine.runners import run_on_runner

            self.observer.advance(Progress("on Beam's runner"))
            return run_on_runner(self.compute.beam, transform, *inputs)
        if self._is_local:
            return super()._run_stage(transform, inputs)
        resources = self._data_resources
        room = cluster.room_for(resources, self.connection.living_nodes(self.observer))
        if not room:
            self.observer.say(f"No node has {resources_line(resources)}. Waiting for one.")
        from ...transforms.engine.pool import Pool
        from .tasks import RayTasks

        # Tasks that wait keep the workers busy, and make an autoscaling cluster grow.
        at_once = self.compute.data.workers or 2 * room or FIRST_TASKS
        offers_gpu = self.compute.train.device != "cpu" and self._has_gpus()
        with RayTasks(resources, self.slot.stopping, offers_gpu) as tasks:
            parts = Pool(at_once, self._report_calls, tasks.send).run(transform, *inputs)
        calls = ", ".join(f"{count:,} on {node}" for node, count in sorted(tasks.nodes.items()))
        self.observer.say(f"Ray tasks of {transform.name}: {calls}")
        return parts

    def _train(self, job: Job) -> None:
        nodes = self.connection.living_nodes(self.observer)
        from .train import train_on_ray

        request = self._request(job.settings)
        workers = self._workers_that_fit(job, request, nodes)
        if not self._is_local or "GPU" in request.resources:
            each = resources_line(request.resources)
            self.observer.say(f"Ray Train workers of {job.name}: {workers} x {each}")
        self.observer.advance(Progress("starting the workers"))
        memory = self.compute.memory
        if self._is_local:
            memory = str(int(memory_budget(memory) * self.slot.memory_share) // workers)
        job = replace(job, threads=request.threads, memory=memory)
        if self.keeps_workers:
            self.connection.kept_workers(workers, request.resources).train(job, self.slot)
        else:
            train_on_ray(job, workers, request.resources, self._is_local, self.slot)

    def _request(self, settings: ModelSettings) -> WorkerRequest:
        train, method = self.compute.train, method_of(settings)
        workers = train.workers if method.distributed else 1
        if isinstance(settings, TaskSettings):
            workers = settings.workers
        threads = train.local_threads() if self._is_local else train.threads or 1
        if self._is_local:  # Its workers share the threads of all.
            threads = max(1, threads * train.workers // workers)
        resources = {"CPU": float(threads)}
        if not self._is_local:
            resources |= train.resources
        can_use_gpu = method.uses_gpu and (method.kind != "vectors" or train.vectors_in_torch)
        if not can_use_gpu:
            resources.pop("GPU", None)
        elif train.device == "cuda" or (train.device == "auto" and self._has_gpus()):
            resources = {"GPU": 1.0} | resources
        return WorkerRequest(workers, threads, resources)

    def _has_gpus(self) -> bool:
        """A lost GPU counts too: waiting for the next beats going on with CPUs."""
        from .worker import sees_cuda

        is_listed = any(node["Resources"].get("GPU") for node in self.connection.seen.values())
        return is_listed and (not self._is_local or sees_cuda())

    def _workers_that_fit(self, job: Job, request: WorkerRequest, nodes: list[RayNode]) -> int:
        """A cluster that was always too small may be about to grow. One that has shrunk goes on.

        A refresh is short, so it does not wait for a node that was lost before it began either.
        """
        wanted, _, resources = request
        room = cluster.room_for(resources, nodes)
        if room >= wanted:
            return wanted
        each = resources_line(resources)
        shortage = f"{job.name}: there is room for {room} of {wanted} workers with {each} each."
        has_shrunk = room < cluster.room_for(resources, list(self.connection.seen.values()))
        has_shrunk |= bool(job.last and cluster.count_lost_nodes())
        if room and (self._is_local or has_shrunk):
            self.observer.say(f"{shortage} Going on with {room}.")
            return room
        if self._is_local:
            raise TextmillError(f"{shortage} Check compute.train.device and threads.")
        self.observer.say(f"{shortage} Waiting for more nodes.")
        return wanted
