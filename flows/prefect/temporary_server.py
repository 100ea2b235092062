"""Prefect's temporary server, for a run that is given no other."""

import atexit
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import get_current_settings

from ...schemas.errors import TextmillError
from ..reaper import descendants, reaping


@cache
def start() -> None:
    """The server lives until this process ends, and Prefect's clients find it by themselves."""
    earlier_processes = descendants()
    _log_path().parent.mkdir(parents=True, exist_ok=True)
    _log_path().write_bytes(b"")
    try:
        _QuietServer().start()
    except RuntimeError:
        raise TextmillError(
            f"Prefect's temporary server did not start. Its messages are in {_log_path()}. "
            "With --local, a run needs no server."
        ) from None
    until_exit = ExitStack()
    until_exit.enter_context(reaping(list(descendants() - earlier_processes)))
    atexit.register(until_exit.close)


class _QuietServer(SubprocessASGIServer):
    """Prints to a log and not to the terminal.

    If the server is still busy when Prefect stops it, it prints tracebacks, even after a good run.
    """

    def _run_uvicorn_command(self) -> subprocess.Popen[bytes]:
        # Prefect offers no way to give the server its own streams or process group.
        with _redirecting_output(_log_path()), _blocking_ctrl_c():
            return super()._run_uvicorn_command()


def _log_path() -> Path:
    return get_current_settings().home / "textmill-temporary-server.log"


@contextmanager
def _redirecting_output(log: Path) -> Iterator[None]:
    with log.open("ab") as file, ExitStack() as undo:
        for stream in (1, 2):
            original = os.dup(stream)
            undo.callback(os.close, original)
            undo.callback(os.dup2, original, stream)
            os.dup2(file.fileno(), stream)
        yield


@contextmanager
def _blocking_ctrl_c() -> Iterator[None]:
    """A child inherits the block. So the server outlives a Ctrl-C, and records the run's end."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):  # Windows has none
            old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, old_mask)
        yield
