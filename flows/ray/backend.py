"""The backend of a flow: training on Ray Train, and on a cluster the data steps as Ray tasks."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from ...schemas.config.compute import Compute
from ...schemas.errors import TextmillError
from ...schemas.machine import cores
from ...schemas.memory import memory_here
from ...schemas.workspace.artifacts import Part
from ...trainers.job import Job
from ...trainers.methods import method_of
from ..engine.backend import Backend
from ..engine.observer import Observer, Progress
from ..report.formatting import resources_line
from . import cluster
from .cluster import Node
from .local import local_ray

FIRST_TASKS = 16


class RayBackend(Backend):
    """Starts or joins Ray for the first work that is stale, and keeps it for the rest."""

    def __init__(self, compute: Compute, observer: Observer, shared_files: Sequence[str]):
        super().__init__(compute, observer)
        self._is_local, self._shared_files = compute.ray == "local", shared_files
        self._stack, self._connected = ExitStack(), False
        self._seen: dict[str, Node] = {}  # all that were alive in this run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run_stage(self, transform: Any, inputs: Sequence[Sequence[Part]]) -> list[Part]:
        if self.compute.beam:
            from ...transforms.engine.runners import run_on_runner

            self.observer.advance(Progress("on Beam's runner"))
            return run_on_runner(self.compute.beam, transform, *inputs)
        if self._is_local:
            return super().run_stage(transform, inputs)
        resources = {"CPU": 1} | self.compute.data.resources
        if not (room := cluster.room_for(resources, self._nodes())):
            self.observer.say(f"No node has {resources_line(resources)}. Waiting for one.")
        from ...transforms.engine.pool import Pool
        from .tasks import RayTasks

        with RayTasks(resources) as tasks:
            # Tasks that wait keep the workers busy, and make an autoscaling cluster grow.
            pool = Pool(
                self.compute.data.workers or 2 * room or FIRST_TASKS, self.count, tasks.send
            )
            parts = pool.run(transform, *inputs)
        calls = ", ".join(f"{count:,} on {node}" for node, count in sorted(tasks.nodes.items()))
        self.observer.say(f"Ray tasks of {transform.name}: {calls}")
        return parts

    def train(self, job: Job) -> None:
        nodes, train = self._nodes(), self.compute.train
        from .train import sees_cuda, train_on_ray

        method = method_of(job.settings)
        threads = train.threads_here() if self._is_local else train.threads or 1
        if self._is_local and not method.distributed:
            threads *= train.workers
        resources = {"CPU": float(threads)} | ({} if self._is_local else train.resources)
        # A lost GPU counts too: waiting for the next beats going on with CPUs.
        has_gpus = any(node["Resources"].get("GPU") for node in self._seen.values())
        if not method.uses_gpu or (method.kind == "vectors" and not train.vectors_in_torch):
            resources.pop("GPU", None)
        elif train.device == "cuda" or (
            train.device == "auto" and has_gpus and (not self._is_local or sees_cuda())
        ):
            resources = {"GPU": 1.0} | resources
        workers = self._workers_for(job, resources, nodes)
        if not self._is_local or "GPU" in resources:
            self.observer.say(
                f"Ray Train workers of {job.name}: {workers} x {resources_line(resources)}"
            )
        self.observer.advance(Progress("starting the workers"))
        memory = self.compute.memory
        memory = str(memory_here(memory) // workers) if self._is_local else memory
        train_on_ray(
            replace(job, threads=threads, memory=memory), workers, resources, self._is_local
        )

    def _workers_for(self, job: Job, resources: dict[str, float], nodes: list[Node]) -> int:
        """A cluster that was always too small may be about to grow. One that has shrunk goes on."""
        wanted = self.compute.train.workers if method_of(job.settings).distributed else 1
        room = cluster.room_for(resources, nodes)
        if room >= wanted:
            return wanted
        each = resources_line(resources)
        short = f"{job.name}: there is room for {room} of {wanted} workers with {each} each."
        if room and (self._is_local or room < cluster.room_for(resources, [*self._seen.values()])):
            self.observer.say(f"{short} Going on with {room}.")
            return room
        if self._is_local:
            raise TextmillError(f"{short} Check compute.train.device and threads.")
        self.observer.say(f"{short} Waiting for more nodes.")
        return wanted

    def _nodes(self) -> list[Node]:
        """Those that can work now."""
        if not self._connected:
            self.observer.advance(Progress("starting Ray" if self._is_local else "joining Ray"))
            train = self.compute.train
            cpus = max(cores(), train.workers * train.threads_here())
            self._stack.enter_context(
                local_ray(cpus) if self._is_local else cluster.joined(self.compute)
            )
            self._connected = True
        import ray

        nodes = (
            ray.nodes() if self._is_local else cluster.living_nodes(self._shared_files, self._seen)
        )
        self._seen |= {node["NodeID"]: node for node in nodes}
        return nodes
