"""Worker processes, for steps that are mostly Python and so gain nothing from threads."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import BrokenExecutor
from typing import Any

from ...schemas.errors import TransientError
from ...schemas.workspace.artifacts import Part
from .store import Step, Store


class WorkerProcesses:
    """A loky pool, since the processes of `multiprocessing` would rerun the user's main script."""

    def __init__(self, workers: int, steps: list[Step]):
        """Each process imports the modules of `steps` as it starts."""
        from loky import ProcessPoolExecutor

        self._executor = ProcessPoolExecutor(
            workers, initializer=_set_up_worker, initargs=(os.getpid(), steps)
        )
        self._executor.submit(int)  # the first call starts them all

    def call(self, store: Store, *arguments: Any) -> list[Part]:
        try:
            return self._executor.submit(Store.call, store, *arguments).result()
        except BrokenExecutor:
            raise TransientError(
                "A worker process was killed. If memory ran out, lower compute.memory."
            ) from None

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _set_up_worker(driver_pid: int, _steps: list[Step]) -> None:
    """Makes the worker leave Ctrl-C to the driver, and exit when the driver is gone."""
    import psutil

    parent_pid = psutil.Process().ppid()

    def exit_with_driver() -> None:
        while psutil.Process().ppid() == parent_pid and psutil.pid_exists(driver_pid):
            time.sleep(0.5)
        os._exit(1)

    gc.set_threshold(200_000)  # parsing makes many objects, and no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_driver, daemon=True).start()
