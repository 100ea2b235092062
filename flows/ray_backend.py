"""The backend of a flow: training on Ray Train, and on a cluster the data steps as Ray tasks."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from ..schemas.artifacts import Part
from ..schemas.compute import Compute, cores
from ..schemas.errors import TextmillError
from ..trainers.job import Job
from ..trainers.methods import METHODS
from . import cluster
from .backend import Backend
from .local_ray import local_ray
from .observer import Observer, Progress
from .wording import resources_line


class RayBackend(Backend):
    """Starts or joins Ray for the first work that is stale, and keeps it for the rest."""

    def __init__(self, compute: Compute, observer: Observer, shared_files: Sequence[str]):
        super().__init__(compute, observer)
        self._is_local, self._shared_files = compute.ray == "local", shared_files
        self._stack = ExitStack()
        self._seen: dict[str, cluster.Node] | None = None  # all that were alive in this run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run_stage(self, transform: Any, inputs: Sequence[Sequence[Part]]) -> list[Part]:
        if self.compute.beam:
            from ..transforms.runners import run_on_runner

            self.observer.advance(Progress("on Beam's runner"))
            return run_on_runner(self.compute.beam, transform, *inputs)
        if self._is_local:
            return super().run_stage(transform, inputs)
        resources = {"CPU": 1} | self.compute.data.resources
        if not (room := cluster.room_for(resources, self._connect())):
            self.observer.say(f"No node has {resources_line(resources)}. Waiting for one.")
        from ..transforms.pool import Pool
        from .ray_tasks import RayTasks

        with RayTasks(resources) as tasks:
            pool = Pool(self.compute.data.workers or room or 1, self.count, tasks.send)
            parts = pool.run(transform, *inputs)
        calls = ", ".join(f"{count:,} on {node}" for node, count in sorted(tasks.nodes.items()))
        self.observer.say(f"Ray tasks of {transform.name}: {calls}")
        return parts

    def train(self, job: Job) -> None:
        self._connect()
        from .ray_train import train_on_ray

        train, nodes = self.compute.train, self._living()
        threads = train.threads_here() if self._is_local else train.threads or 1
        resources = {"CPU": float(threads)} | ({} if self._is_local else train.resources)
        has_gpus = train.device == "auto" and any(node["Resources"].get("GPU") for node in nodes)
        if METHODS[job.method].takes_a_gpu and (has_gpus or train.device == "cuda"):
            resources = {"GPU": 1.0} | resources
        elif not METHODS[job.method].takes_a_gpu:
            resources.pop("GPU", None)
        workers = self._workers_for(job, resources, nodes)
        self.observer.advance(Progress("starting the workers"))
        train_on_ray(replace(job, threads=threads), workers, resources, self._is_local)

    def _workers_for(self, job: Job, resources: dict[str, float], nodes: list[Any]) -> int:
        """A cluster that was always too small may be about to grow. One that has shrunk goes on."""
        wanted, room = self.compute.train.workers, cluster.room_for(resources, nodes)
        if room >= wanted:
            return wanted
        each = resources_line(resources)
        short = f"{job.name}: there is room for {room} of {wanted} workers with {each} each."
        if room and (self._is_local or room < cluster.room_for(resources, self._connect())):
            self.observer.say(f"{short} Going on with {room}.")
            return room
        if self._is_local:
            raise TextmillError(f"{short} Check compute.train.device and threads.")
        self.observer.say(f"{short} Waiting for more nodes.")
        return wanted

    def _connect(self) -> list[cluster.Node]:
        if self._seen is None:
            self._stack.close()  # of an attempt that failed
            self.observer.advance(Progress("starting Ray" if self._is_local else "joining Ray"))
            train, nodes = self.compute.train, []
            if self._is_local:
                cpus = max(cores(), train.workers * train.threads_here())
                self._stack.enter_context(local_ray(cpus))
            else:
                self._stack.enter_context(cluster.joined(self.compute))
                nodes = cluster.check_nodes(self._shared_files)
            self._seen = {node["NodeID"]: node for node in nodes}
        return list(self._seen.values())

    def _living(self) -> list[cluster.Node]:
        import ray

        nodes = ray.nodes() if self._is_local else cluster.living_nodes()
        self._seen = (self._seen or {}) | {node["NodeID"]: node for node in nodes}
        return nodes
