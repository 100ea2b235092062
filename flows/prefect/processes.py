"""Starts Prefect's server and its worker, as processes that end with this one."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import httpx
import psutil

from ..reaper import end, reaping


@contextmanager
def running(
    module: list[str], log: Path, variables: Mapping[str, str] | None = None, piped: bool = False
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a module out of Ctrl-C's reach, so that runs end first and the server records it.

    It prints to the log, unless its standard output is `piped`.
    """
    command = [sys.executable, "-P", "-m", *module]
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else output,
            stderr=output,
            env={**os.environ, **(variables or {})},
            start_new_session=True,
        )
    handle = psutil.Process(process.pid)
    with reaping([handle]), process:
        try:
            yield process
        finally:
            end(handle)


class Server:
    """A server that may still be starting."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path):
        self.process = process
        self.log = log

    @cached_property
    def url(self) -> str:
        """That of its API. It is empty if the process has ended before it listened."""
        assert self.process.stdout
        return self.process.stdout.readline().decode().strip()

    def answers_within(self, seconds: float) -> bool:
        """It listens before it is ready, so one request waits for as long as its start takes."""
        try:
            return httpx.get(f"{self.url}/health", timeout=seconds, trust_env=False).is_success
        except httpx.TransportError:
            return False


@contextmanager
def starting_server(
    port: int, log: Path, variables: Mapping[str, str], *options: str
) -> Iterator[Server]:
    """Returns at once. Port 0 stands for any that is free."""
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_bytes(b"")
    module = [f"{__package__}.server", str(port), *options]
    with running(module, log, variables, piped=True) as process:
        yield Server(process, log)
