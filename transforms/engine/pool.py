"""Runs a stage in this process, with its steps in threads, in processes or on other machines.

Beam's own parallel modes listen on every interface, and hang when a worker dies. The kernels
release the GIL, so on one machine threads are enough for all but parsing.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from typing import Any

from ...schemas.memory import retaining_freed_memory
from ...schemas.workspace.artifacts import Part
from .local_runner import LocalRunner
from .processes import WorkerProcesses
from .steps import CallStep, StageTransform
from .store import SharedArguments, Step, Store, cache_entry_name

# Receives a step's name, the number of its calls that are done, and the number of all its calls.
ProgressCallback = Callable[[str, int, int], None]
# Has another machine make a `Store.call`, given the store and the call's arguments.
Sender = Callable[..., list[Part]]

# Processes take most of a second to start, so only a step with this much work left gets them.
MIN_SECONDS_FOR_PROCESSES = 1.5
# They also start once it has waited this long for a slow call, or for an earlier step such as the
# unpacking of a large file.
PATIENCE_SECONDS = 0.3


class Pool:
    """The workers of one run of one stage. Pools share no state, so several may run at once."""

    def __init__(
        self, workers: int, progress: ProgressCallback | None = None, send: Sender | None = None
    ):
        self._workers = workers
        self._progress = progress
        self._send = send
        self._used_entries: set[str] = set()

        # Locally there are more threads than CPU slots, so that the spare ones wait for the disk.
        self._threads = ThreadPoolExecutor(workers if send else 2 * workers, "textmill")
        self._cpu_slots = threading.Semaphore(workers)

        self._processes: WorkerProcesses | None = None
        self._processes_lock = threading.Lock()
        self._may_start_processes = workers > 1 and not send
        self._pending_gil_steps = 0
        self._gil_steps: list[Step] = []
        self._turns = threading.Semaphore(2)  # One call writes or unpacks while the other parses.
        self._calls_left = 0  # of the running step, if it holds the GIL
        self._last_call_seconds = 0.0

    def run(self, transform: StageTransform, *inputs: Sequence[Part]) -> list[Part]:
        """The sorted output of a transform that is given a collection for each of `inputs`."""
        runner = LocalRunner(self._execute_step)
        warm_up = threading.Timer(PATIENCE_SECONDS, self._warm_up_processes)
        try:
            output = runner.build(transform, inputs)
            self._gil_steps = [call.step for call in runner.steps if call.holds_gil]
            self._pending_gil_steps = len(self._gil_steps)
            if self._pending_gil_steps:
                warm_up.start()
            with retaining_freed_memory():
                parts = runner.evaluate(output)
        finally:
            warm_up.cancel()
            self._close()
        transform.store.used = self._used_entries
        return sorted(parts)

    def _execute_step(
        self, transform: CallStep, elements: list[Any], arguments: list[Any]
    ) -> list[Part]:
        if transform.holds_gil:
            self._pending_gil_steps -= 1
            self._calls_left = len(elements)
        shared = SharedArguments(*arguments)
        futures = [self._submit(transform, element, shared) for element in elements]
        name = transform.step.__name__.replace("_", " ")
        for done, future in enumerate(as_completed(futures), 1):
            future.result()  # the first failure ends the stage
            if self._progress:
                self._progress(name, done, len(futures))
        return [part for future in futures for part in future.result()]

    def _submit(
        self, transform: CallStep, element: Any, shared: SharedArguments
    ) -> Future[list[Part]]:
        call = (transform.stage, transform.step, element, shared)
        self._used_entries.add(cache_entry_name(*call))
        if self._send:
            return self._threads.submit(self._send, transform.store, *call)
        if transform.holds_gil:
            return self._threads.submit(self._call_holding_gil, transform.store, *call)
        return self._threads.submit(transform.store.call, *call, cpu_slot=self._cpu_slots)

    def _call_holding_gil(self, store: Store, *call: Any) -> list[Part]:
        """Calls take turns in this process, until the work proves long enough for processes."""
        with self._cpu_slots:
            seconds_left = self._calls_left * self._last_call_seconds
            self._calls_left -= 1
            is_brief = seconds_left < MIN_SECONDS_FOR_PROCESSES and not self._processes
            if is_brief and self._turns.acquire(timeout=PATIENCE_SECONDS):
                started = time.thread_time()
                try:
                    return store.call(*call)
                finally:
                    self._last_call_seconds = time.thread_time() - started
                    self._turns.release()
            processes = self._start_processes()
            return processes.call(store, *call) if processes else store.call(*call)

    def _warm_up_processes(self) -> None:
        if self._pending_gil_steps:
            self._start_processes()

    def _start_processes(self) -> WorkerProcesses | None:
        with self._processes_lock:
            if not self._may_start_processes:
                return None
            if not self._processes:
                self._processes = WorkerProcesses(self._workers, self._gil_steps)
            return self._processes

    def _close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._processes_lock:
            self._may_start_processes = False
            if self._processes:
                self._processes.close()
        # A thread that waits for another machine ends only once the caller has closed its sender.
        self._threads.shutdown(wait=not self._send)
