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
from .store import Store


class Processes:
    """loky's, since those of `multiprocessing` would run the user's main script again."""

    def __init__(self, workers: int):
        from loky import ProcessPoolExecutor

        self._executor = ProcessPoolExecutor(workers, initializer=_serve, initargs=(os.getpid(),))
        self._executor.submit(int)  # the first call starts them all

    def call(self, *arguments: Any) -> list[Part]:
        try:
            return self._executor.submit(Store.call, *arguments).result()
        except BrokenExecutor:
            raise TransientError(
                "A worker process was killed. If memory ran out, lower compute.memory."
            ) from None

    def close(self) -> None:
        self._executor.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """Leaves Ctrl-C to the parent, and ends with it."""
    import psutil

    def watch() -> None:
        while psutil.Process().ppid() == first_parent and psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    first_parent = psutil.Process().ppid()
    gc.set_threshold(200_000)  # parsing makes many objects, and no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
