"""Prefect's temporary server, for a run that is given no other."""

import atexit
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings

from ...schemas.errors import TextmillError
from ..reaper import descendants, guarding


@cache
def start() -> None:
    """It lives until this process ends, and Prefect's clients find it by themselves."""
    before, until_exit = descendants(), ExitStack()
    _log().parent.mkdir(parents=True, exist_ok=True)
    _log().write_bytes(b"")
    try:
        _OffTheTerminal().start()
    except RuntimeError:
        raise TextmillError(
            f"Prefect's temporary server did not start. Its messages are in {_log()}. "
            "With --local, a run needs no server."
        ) from None
    until_exit.enter_context(guarding([*descendants() - before]))
    atexit.register(until_exit.close)


class _OffTheTerminal(SubprocessASGIServer):
    """It prints tracebacks if it is still busy when Prefect stops it, at the end of a good run."""

    def _run_uvicorn_command(self) -> subprocess.Popen[Any]:
        # Prefect gives the server no streams and no process group but this process's.
        with _printing_to(_log()), _blocking_ctrl_c():
            return super()._run_uvicorn_command()


def _log() -> Path:
    return get_current_settings().home / "textmill-temporary-server.log"


@contextmanager
def _printing_to(log: Path) -> Iterator[None]:
    with log.open("ab") as file, ExitStack() as undo:
        for stream in (1, 2):
            undo.callback(os.close, kept := os.dup(stream))
            undo.callback(os.dup2, kept, stream)
            os.dup2(file.fileno(), stream)
        yield


@contextmanager
def _blocking_ctrl_c() -> Iterator[None]:
    """A child inherits the block. So the server outlives a Ctrl-C, and records the run's end."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):  # Windows has none
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
