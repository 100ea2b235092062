"""A run's connection to Ray, and the training workers that it keeps there."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ...schemas.config.compute import Compute
from ...schemas.machine import cores
from ..engine.observer import Observer, Progress
from . import cluster
from .cluster import RayNode
from .local import local_ray

if TYPE_CHECKING:
    from .kept_workers import KeptWorkers


class RayConnection:
    """Starts or joins Ray for the first work that is stale, and keeps it for the rest."""

    def __init__(self, compute: Compute, shared_files: Sequence[str]):
        self._compute = compute
        self._shared_files = shared_files
        self._stack = ExitStack()
        self._workers: KeptWorkers | None = None
        self.is_open = False
        self.seen: dict[str, RayNode] = {}  # all nodes that were alive during this run

    def living_nodes(self, observer: Observer) -> list[RayNode]:
        is_local = self._compute.ray == "local"
        if not self.is_open:
            observer.advance(Progress("starting Ray" if is_local else "joining Ray"))
            train = self._compute.train
            cpus = max(cores(), train.workers * train.local_threads())
            self._stack.enter_context(
                local_ray(cpus) if is_local else cluster.connection_to(self._compute)
            )
            self.is_open = True
        import ray

        nodes = ray.nodes() if is_local else cluster.living_nodes(self._shared_files, self.seen)
        self.seen = self.seen | {node["NodeID"]: node for node in nodes}
        return nodes

    def kept_workers(self, workers: int, resources: dict[str, float]) -> "KeptWorkers":
        """Those of the last training, if it asked for the same."""
        from .kept_workers import KeptWorkers

        if not (self._workers and self._workers.can_serve(workers, resources)):
            self.end_workers()
            self._workers = KeptWorkers(workers, resources)
        return self._workers

    def dismiss_workers(self) -> None:
        if self._workers:
            self._workers.dismiss()

    def end_workers(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()

    def close(self) -> None:
        with self._stack:
            self.end_workers()
