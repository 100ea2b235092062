"""Makes each call of a Beam step a Ray task. A call may be repeated: it writes the same bytes."""

import pickle
import threading
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, Self
from uuid import uuid4
from weakref import WeakKeyDictionary

import numpy as np
import ray
from ray import cloudpickle

from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ...transforms.engine.store import SharedArguments, Step, Store
from .cluster import INSTALL_ADVICE, code_digest, count_lost_nodes, task_result

POLL_SECONDS = 1.0

# The shared arguments that this worker has unpickled last, by their token.
_unpickled: dict[str, SharedArguments] = {}


class RayTasks:
    """Sends calls to the cluster, and sends the unfinished ones again when a node is lost.

    Ray itself retries a task whose worker dies, but if the node goes silent it waits seven minutes
    first. Of a call's attempts, the first to finish counts.
    """

    def __init__(
        self, resources: dict[str, float], stopping: threading.Event, offers_gpu: bool = False
    ):
        """With `offers_gpu`, a call that runs a network gets one."""
        custom = dict(resources)
        options: dict[str, Any] = {
            "num_cpus": custom.pop("CPU"),
            "num_gpus": custom.pop("GPU", 0),
            "memory": int(custom.pop("memory", 0)) or None,
        }
        remote = ray.remote(
            **options, resources=custom, scheduling_strategy="SPREAD", max_retries=3
        )
        self._remote_call: Any = remote(_call)
        gpus = options["num_gpus"] or int(offers_gpu)
        self._remote_network_call: Any = self._remote_call.options(num_gpus=gpus)
        self._stopping = stopping
        self._unfinished: set[ray.ObjectRef] = set()
        self._stored = WeakKeyDictionary[SharedArguments, tuple[str, ray.ObjectRef]]()
        self._storing = threading.Lock()
        self._lost_nodes = count_lost_nodes()
        self._closed = threading.Event()
        self._monitor = threading.Thread(target=self._monitor_nodes, daemon=True)
        self.nodes: Counter[str] = Counter()  # the number of finished calls, by node address

    def __enter__(self) -> Self:
        self._monitor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._monitor.join()
        for task in list(self._unfinished):
            ray.cancel(task, force=True)

    def send(
        self, store: Store, stage: str, step: Step, element: Any, shared: SharedArguments
    ) -> list[Part]:
        arguments = (store, stage, step, element, *self._store(shared))
        attempts = {}  # Ray's tasks, by their futures
        lost_nodes_when_sent = None
        uses_gpu = any(each.uses_gpu for each in shared.unkeyed)
        remote_call = self._remote_network_call if uses_gpu else self._remote_call
        while not self._closed.is_set():
            if self._stopping.is_set():
                raise TextmillError("The run was stopped.")
            if lost_nodes_when_sent != self._lost_nodes:
                lost_nodes_when_sent = self._lost_nodes
                task = remote_call.remote(code_digest(), *arguments)
                attempts[task.future()] = task
                self._unfinished.add(task)
            if finished := wait(attempts, POLL_SECONDS, FIRST_COMPLETED).done:
                task = attempts[finished.pop()]
                self._unfinished.discard(task)
                node, parts = task_result(task)
                self.nodes[node] += 1
                return parts
        return []  # the stage has failed, and nobody reads this

    def _store(self, shared: SharedArguments) -> tuple[str, ray.ObjectRef]:
        """Ray copies a stored array to each node once, and its tasks map it."""
        with self._storing:
            if shared not in self._stored:
                pickled = cloudpickle.dumps(shared)  # pyright: ignore[reportPrivateImportUsage]
                self._stored[shared] = uuid4().hex, ray.put(np.frombuffer(pickled, np.uint8))
            return self._stored[shared]

    def _monitor_nodes(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            self._lost_nodes = count_lost_nodes()


def _call(
    digest: str, store: Store, stage: str, step: Step, element: Any, token: str, pickled: np.ndarray
) -> tuple[str, list[Part]]:
    node = ray.util.get_node_ip_address()
    if code_digest() != digest:  # it may have joined in the middle of the stage
        raise TextmillError(
            f"The Ray node {node} has another version of textmill. {INSTALL_ADVICE}"
        )
    if token not in _unpickled:
        _unpickled.clear()
        _unpickled[token] = pickle.loads(pickled.data)
    return node, store.call(stage, step, element, _unpickled[token])
