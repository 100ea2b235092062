"""Keeps the libraries' log records and warnings off the terminal."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..schemas.errors import TextmillError
from ..schemas.storage.atomic import write_text
from ..schemas.storage.paths import Url
from ..schemas.workspace.workspace import Workspace


@contextmanager
def logging_to(workspace: Workspace | None) -> Iterator[None]:
    """Sends log records and warnings to the workspace's log file, in place of the terminal."""
    root = logging.getLogger()
    previous_handlers = root.handlers[:]
    with _log_file(workspace) as path:
        handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        root.handlers[:] = [handler]
        handler.handleError = lambda record: None  # a full disk is reported once, by the run
        logging.captureWarnings(True)
        try:
            yield
        finally:
            logging.captureWarnings(False)
            root.handlers[:] = previous_handlers
            with suppress(OSError):
                handler.close()


@contextmanager
def _log_file(workspace: Workspace | None) -> Iterator[Path]:
    """An object in a bucket cannot be appended to, so there a run's log is added at its end."""
    if not workspace:
        yield Path(os.devnull)
        return
    workspace.create()
    log = workspace.log
    if not isinstance(log, Url):
        yield log
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as folder:
        local_log = Path(folder, "log")
        try:
            yield local_log
        finally:
            with suppress(TextmillError, OSError):
                if text := local_log.read_text("utf-8"):
                    write_text(log, log.read_text() + text)
