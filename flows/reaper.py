"""Ends the servers that a run started if the run is killed, and so cannot end them itself."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def guarding(processes: list[psutil.Process]) -> Iterator[None]:
    """The guard waits for the end of a pipe from this process. It is dismissed after the block."""
    known = []
    for process in processes:
        with suppress(psutil.Error):
            known.append(identity_of(process))
    command = [sys.executable, "-P", __file__, *known]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as guard:
        try:
            yield
        finally:
            guard.kill()


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def identity_of(process: psutil.Process) -> str:
    return f"{process.pid}:{process.create_time()}"


def living(identity: str) -> psutil.Process | None:
    pid, created = identity.split(":")
    with suppress(psutil.Error):
        process = psutil.Process(int(pid))
        is_the_same = abs(process.create_time() - float(created)) < 1  # ids are reused
        if is_the_same and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def end(process: psutil.Process, seconds: float = 20) -> None:
    """Asks a process to end, and then in turn those that it leaves. What does not is killed."""
    with suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:  # parents come first
            with suppress(psutil.NoSuchProcess):
                member.terminate()
                deadline = time.monotonic() + seconds
                while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.05)
                member.kill()


def _guard(known: list[str]) -> None:
    sys.stdin.read()
    for identity in known:
        if process := living(identity):
            end(process, 0)


if __name__ == "__main__":
    _guard(sys.argv[1:])
