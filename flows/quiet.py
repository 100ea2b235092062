"""Keeps the libraries from calling out, and their chatter off the terminal."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..schemas.workspace import Workspace

# prefect.yaml gives a worker's runs the same settings against analytics.
PREFECT_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    # With no PREFECT_API_URL a run has its own server, whose first start is slow.
    "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
}


def keep_prefect_at_home() -> None:
    """Prefect reads these when it is imported. The user's own values stand."""
    for name, value in PREFECT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def logging_to(workspace: Workspace) -> Iterator[None]:
    """Sends log records and warnings to the workspace's log file, in place of the terminal."""
    workspace.create()
    handler = logging.FileHandler(workspace.log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    root = logging.getLogger()
    before = root.handlers[:]
    root.handlers[:] = [handler]
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        root.handlers[:] = before
        handler.close()
