"""Makes each call of a Beam step a Ray task. A call may be repeated: it writes the same bytes."""

import threading
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, wait
from typing import Any, Self

import ray

from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import Part
from ...transforms.engine.store import Store
from .cluster import INSTALL_ADVICE, code_digest, result_of

WATCH_SECONDS = 1.0
_VANISHED = 2  # Ray's reason of death for a node that did not take its leave


class RayTasks:
    """Ray repeats a task whose worker dies. If the node goes silent it waits seven minutes first,
    so here all unfinished calls are then sent again, and the first answer counts.
    """

    def __init__(self, resources: dict[str, float], stopping: threading.Event):
        custom = dict(resources)
        options: dict[str, Any] = {
            "num_cpus": custom.pop("CPU"),
            "num_gpus": custom.pop("GPU", 0),
            "memory": int(custom.pop("memory", 0)) or None,
        }
        remote = ray.remote(
            **options, resources=custom, scheduling_strategy="SPREAD", max_retries=3
        )
        self._task: Any = remote(_call)
        self._stopping = stopping
        self._unfinished: set[Any] = set()
        self._vanished, self._over = _count_vanished(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self.nodes: Counter[str] = Counter()  # how many calls each has answered

    def __enter__(self) -> Self:
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._watcher.join()
        for task in list(self._unfinished):
            ray.cancel(task, force=True)

    def send(self, *arguments: Any) -> list[Part]:
        attempts, sent_at = {}, None
        while not self._over.is_set():
            if self._stopping.is_set():
                raise TextmillError("The run was stopped.")
            if sent_at != self._vanished:
                sent_at, task = self._vanished, self._task.remote(code_digest(), *arguments)
                attempts[task.future()] = task
                self._unfinished.add(task)
            for answer in wait(attempts, WATCH_SECONDS, FIRST_COMPLETED).done:
                self._unfinished.discard(attempts[answer])
                node, parts = result_of(attempts[answer])
                self.nodes[node] += 1
                return parts
        return []  # the stage has failed, and nobody reads this

    def _watch(self) -> None:
        while not self._over.wait(WATCH_SECONDS):
            self._vanished = _count_vanished()


def _count_vanished() -> int:
    return sum(not node["Alive"] and node.get("DeathReason") == _VANISHED for node in ray.nodes())


def _call(digest: str, store: Store, *arguments: Any) -> tuple[str, list[Part]]:
    node = ray.util.get_node_ip_address()
    if code_digest() != digest:  # it may have joined in the middle of the stage
        raise TextmillError(
            f"The Ray node {node} has another version of textmill. {INSTALL_ADVICE}"
        )
    return node, store.call(*arguments)
