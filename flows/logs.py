"""Keeps the libraries' chatter off the terminal."""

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
    before = root.handlers[:]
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
            root.handlers[:] = before
            with suppress(OSError):
                handler.close()


@contextmanager
def _log_file(workspace: Workspace | None) -> Iterator[Path]:
    """An object cannot be appended to, so a bucket gets a run's log at its end."""
    if workspace:
        workspace.create()
    if not isinstance(log := workspace.log if workspace else Path(os.devnull), Url):
        yield log
        return
    with tempfile.TemporaryDirectory(prefix="textmill-") as folder:
        try:
            yield Path(folder, "log")
        finally:
            with suppress(TextmillError, OSError):
                if text := Path(folder, "log").read_text("utf-8"):
                    write_text(log, log.read_text() + text)
