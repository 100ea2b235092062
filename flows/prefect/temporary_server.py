"""Prefect's temporary server, for a run that is given no other.

Prefect would start one too, but only when the flow is called, and after it has imported the whole
server into this process as well. This one starts first, side by side with Ray.
"""

import atexit
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from ...schemas.errors import TextmillError
from .processes import Server, starting_server


def start_if_needed() -> Server | None:
    """Returns at once."""
    settings = get_current_settings()
    return _start() if settings.server.ephemeral.enabled and not settings.api.url else None


@cache
def _start() -> Server:
    """The server lives until this process ends."""
    settings = get_current_settings()
    variables = settings.to_environment_variables(exclude_unset=True)
    log = settings.home / "textmill-temporary-server.log"
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    return until_exit.enter_context(starting_server(0, log, variables, "--temporary"))


@contextmanager
def reporting_to(server: Server) -> Iterator[None]:
    """Waits for the server, and has the flows that are called within the block report to it."""
    if not server.answers_within(get_current_settings().server.ephemeral.startup_timeout_seconds):
        _start.cache_clear()  # The next run of this process tries a new one.
        raise TextmillError(
            f"Prefect's temporary server did not start. Its messages are in {server.log}. "
            "With --local, a run needs no server."
        )
    with temporary_settings({PREFECT_API_URL: server.url, PREFECT_UI_URL: ""}):
        yield
