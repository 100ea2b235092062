"""Ends the servers that a run started if the run is killed, and so cannot end them itself."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def reaping(processes: list[psutil.Process]) -> Iterator[None]:
    """Starts a reaper, which ends these processes if this one dies within the block.

    The reaper runs this file, and learns of that death when its standard input is closed.
    """
    identities = []
    for process in processes:
        with suppress(psutil.Error):
            identities.append(identity_of(process))
    command = [sys.executable, "-P", __file__, *identities]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as reaper:
        try:
            yield
        finally:
            reaper.kill()


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def identity_of(process: psutil.Process) -> str:
    """It includes the start time, since process ids are reused."""
    return f"{process.pid}:{process.create_time()}"


def find_process(identity: str) -> psutil.Process | None:
    pid, created = identity.split(":")
    with suppress(psutil.Error):
        process = psutil.Process(int(pid))
        is_the_same = abs(process.create_time() - float(created)) < 1
        if is_the_same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def end(process: psutil.Process, seconds: float = 20) -> None:
    """Terminates a process and then its descendants. Each is killed if it outlasts `seconds`."""
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:  # parents come first
            with suppress(psutil.NoSuchProcess):
                member.terminate()
                deadline = time.monotonic() + seconds
                while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.05)
                member.kill()


def _reap(identities: list[str]) -> None:
    sys.stdin.read()
    for identity in identities:
        if process := find_process(identity):
            end(process, seconds=0)


if __name__ == "__main__":
    _reap(sys.argv[1:])
