"""Starts each node once its inputs exist, and side by side with others where there is room.

One lock covers all of a run's bookkeeping: keys, the workspace's state, the gate and publishing. A
node lets go of it only while the backend runs its stage or its training. So the results are those
of a run that does one thing at a time.

Room is one number. A node's share is the fraction that it takes of whatever it runs short of first,
be that cores, GPUs or memory, and the shares of the running nodes add up to 1 at most.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from ..graph.nodes import Node
from .backend import Backend, Slot
from .observer import Observer, Outcome, with_retries
from .planner import Planner

ROUNDING = 1e-9  # so that three thirds fit into one


class _Running(NamedTuple):
    node: Node
    share: float  # of the backend's room


class Scheduler:
    def __init__(
        self,
        planner: Planner,
        update: Callable[[Node, Backend], Outcome],
        backend: Backend,
        observer: Observer,
        at_once: int,
    ):
        """`update` brings one node up to date. At most `at_once` nodes run at the same time."""
        self._planner = planner
        self._update = update
        self._backend = backend
        self._observer = observer
        self._at_once = at_once
        self._order = planner.nodes()
        self._waiting = list(self._order)
        self._expanded: set[Node] = set()
        self._running: dict[Future[Outcome], _Running] = {}
        self._outcomes: dict[Node, Outcome] = {}
        self._bookkeeping = threading.Lock()
        self._stopping = threading.Event()

    def run(self) -> dict[Node, Outcome]:
        """The outcomes are in the graph's order, whichever came first."""
        with ThreadPoolExecutor(self._at_once, "textmill-node") as threads:
            try:
                try:
                    while self._waiting or self._running:
                        if not self._start_next(threads):
                            self._collect()
                except Exception as error:
                    self._let_others_finish(error)
                    raise
            finally:
                self._stopping.set()  # after Ctrl-C, the nodes that still run stop at this
        return {node: self._outcomes[node] for node in self._order if node in self._outcomes}

    def _start_next(self, threads: ThreadPoolExecutor) -> bool:
        """Takes the first node that is ready and fits. False if none does."""
        if len(self._running) >= self._at_once or any(each.done() for each in self._running):
            return False
        for node in filter(self._is_ready, self._waiting):
            if node not in self._expanded:
                self._expand(node)
                return True
            if self._planner.awaits_timing(node):
                if self._running:  # they would slow its steps down
                    continue
                self._settle_budget(node)
                return True
            share = self._share_of(node)
            if sum(running.share for running in self._running.values()) + share > 1 + ROUNDING:
                continue
            self._waiting.remove(node)
            if 0 < share < 1:
                context = contextvars.copy_context()  # Prefect's flow run is in there
                unfinished = 1 + len(self._waiting) + len(self._running)
                memory_share = max(share, 1 / min(self._at_once, unfinished))
                future = threads.submit(context.run, self._run_node, node, memory_share)
                self._running[future] = _Running(node, share)
            else:  # in the main thread, which Ctrl-C reaches at once
                self._outcomes[node] = self._run_node(node, memory_share=1.0)
            return True
        return False

    def _is_ready(self, node: Node) -> bool:
        running = [each.node for each in self._running.values()]
        needs = [*node.needs.values(), *node.upstream.values()]  # masks may be added only later
        if any(need in self._waiting or need in running for need in needs):
            return False
        # Two instances of a data stage may come to the same key, and so to the same folder.
        return node.is_model or all(other.stage != node.stage for other in running)

    def _expand(self, node: Node) -> None:
        """Decides what becomes of a model, which may add its masks to the run or leave it out."""
        with self._bookkeeping:
            nodes = self._planner.expand(node)
        added = [other for other in nodes if other not in self._order]
        position = self._order.index(node)
        self._order[position:position] = added
        self._expanded.update(nodes)
        if node not in nodes:
            self._waiting.remove(node)
        self._waiting = [each for each in self._order if each in self._waiting or each in added]

    def _settle_budget(self, node: Node) -> None:
        """The node is then expanded again, which adds the masks for all of its steps."""
        slot = Slot(bookkeeping=self._bookkeeping, stopping=self._stopping)
        backend = self._backend.for_node(self._observer, slot)

        def settle() -> None:
            with self._bookkeeping:
                self._planner.models.settle_budget(node, backend)

        with_retries(settle, self._observer)
        self._expanded.remove(node)

    def _share_of(self, node: Node) -> float:
        """The part of the backend's room that it takes: 0 if it is reused, and 1 to run alone."""
        if self._at_once == 1 or node.runs_first:
            return 1.0
        others = [other for other in self._waiting if other is not node and self._is_ready(other)]
        if not (others or self._running):
            return 1.0

        def share() -> float:
            with self._bookkeeping:
                is_stored = self._planner.plan(node).stored is not None
            if is_stored:  # the gate may still have to fine-tune it on a task
                return 1.0 if node.gate_task else 0.0
            return min(1.0, self._backend.share_of(node, is_idle=not self._running))

        return with_retries(share, self._observer)

    def _run_node(self, node: Node, memory_share: float) -> Outcome:
        slot = Slot(
            bookkeeping=self._bookkeeping,
            stopping=self._stopping,
            memory_share=memory_share,
        )

        def work(observer: Observer) -> Outcome:
            with self._bookkeeping:
                slot.raise_if_stopping()
                return self._update(node, self._backend.for_node(observer, slot))

        inputs = [need.name for need in node.needs.values() if need in self._outcomes]
        return self._observer.follow(node.name, inputs, work)

    def _collect(self) -> None:
        """Waits for a node to end, and raises its error if it has failed."""
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            node = self._running.pop(future).node
            self._outcomes[node] = future.result()

    def _let_others_finish(self, error: Exception) -> None:
        """Their work does not depend on what has failed, and may have taken hours."""
        names = [
            running.node.name for future, running in self._running.items() if not future.done()
        ]
        if names:
            self._observer.warn(f"{error}\nThe run ends once {' and '.join(names)} has finished.")
        wait(self._running)
        for future, running in self._running.items():
            if other_error := future.exception():
                self._observer.warn(f"{running.node.name} has failed too: {other_error}")
