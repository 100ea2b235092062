"""Ends the servers that a run started if the run is killed, and so cannot end them itself."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def guarding(processes: list[psutil.Process]) -> Iterator[None]:
    """The guard waits for the end of a pipe from this process. It is dismissed after the block."""
    known = []
    for process in processes:
        with suppress(psutil.Error):
            known.append(f"{process.pid}:{process.create_time()}")
    command = [sys.executable, "-P", __file__, *known]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as guard:
        try:
            yield
        finally:
            guard.kill()


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def _guard(known: list[str]) -> None:
    sys.stdin.read()
    for pid, created in (entry.split(":") for entry in known):
        with suppress(psutil.Error):
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(created)) < 1:  # else its id has been reused
                process.kill()


if __name__ == "__main__":
    _guard(sys.argv[1:])
