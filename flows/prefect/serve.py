"""`textmill serve`: Prefect's server, its UI and a worker, with recipes deployed to them."""

import os
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from ...schemas.config.loading import load_recipe
from ...schemas.errors import TextmillError
from ..graph.builder import RunGraph
from ..telemetry import disable_prefect_telemetry
from ..terminal import Terminal
from .processes import running, starting_server

POOL = "textmill"
START_SECONDS = 300
MISSING_SECONDS = 10  # an editor takes a file away only for a moment, as it saves it
_PREFECT_DEFAULTS = {
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
}


def serve(recipes: Sequence[Path], port: int) -> None:
    """Returns after Ctrl-C. A recipe that is edited meanwhile is deployed again."""
    names = [path.stem for path in recipes]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TextmillError(f"Two recipes are named {repeated[0]}. Rename one of them.")
    for path in recipes:
        RunGraph(load_recipe(path), None)
    _require_free_port(port)
    address = f"http://127.0.0.1:{port}"
    terminal = Terminal()
    _configure_prefect(address)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        from prefect.settings import get_current_settings

        from .deployments import withdraw_abandoned
        from .run_states import cancel_runs_of, close_dead_runs

        home = get_current_settings().home
        log = home / f"textmill-serve-{port}.log"
        # Prefect would copy the UI's files into its own package, which may be read-only.
        ui = os.environ.get("PREFECT_UI_STATIC_DIRECTORY", str(home / "textmill-ui"))
        terminal.say(f"Starting Prefect. Its messages go to {log}")
        server = stack.enter_context(
            starting_server(port, log, {"PREFECT_UI_STATIC_DIRECTORY": ui})
        )
        if not server.answers_within(START_SECONDS):
            raise TextmillError(f"Prefect's server did not start. The cause is in {log}.")
        _create_pool()
        close_dead_runs(POOL)
        stack.callback(close_dead_runs, POOL)
        served = [_ServedRecipe(path, terminal) for path in recipes]
        withdraw_abandoned(POOL, terminal.say)
        worker = stack.enter_context(running(["prefect", "worker", "start", "--pool", POOL], log))
        stack.callback(cancel_runs_of, psutil.Process(worker.pid), POOL, terminal.say)
        terminal.console.print(f"The UI is at {address}/v2/deployments. Ctrl-C ends it all.")
        while server.process.poll() is None and worker.poll() is None:
            time.sleep(1)
            for recipe in served:
                recipe.redeploy_if_changed()
        raise TextmillError(f"Prefect has stopped. The cause is in {log}.")


def _configure_prefect(address: str) -> None:
    """Prefect reads its settings from the environment when it is first imported."""
    disable_prefect_telemetry()
    for name, value in _PREFECT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    os.environ["PREFECT_API_URL"] = f"{address}/api"
    os.environ["PREFECT_SERVER_UI_API_URL"] = "/api"  # relative, to work through an SSH tunnel


def _require_free_port(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise TextmillError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "with --port, or use `textmill deploy` with the server that is there."
        ) from None


def _create_pool() -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    template = ProcessWorker.get_default_base_job_template()
    pool = WorkPoolCreate(name=POOL, type="process", base_job_template=template)
    with get_client(sync_client=True) as client, suppress(ObjectAlreadyExists):
        client.create_work_pool(pool)


class _ServedRecipe:
    """A recipe's file, whose deployments are kept in step with it."""

    def __init__(self, path: Path, terminal: Terminal):
        self._path = path
        self._terminal = terminal
        self._text: bytes | None = path.read_bytes()  # None while it is withdrawn
        self._last_read = time.monotonic()
        self._deploy()

    def redeploy_if_changed(self) -> None:
        from .deployments import show_recipe_error, withdraw

        try:
            text = self._path.read_bytes()
        except OSError:
            if self._text is not None and time.monotonic() - self._last_read > MISSING_SECONDS:
                withdraw(self._path.stem, self._terminal.say)
                self._text = None
            return
        self._last_read = time.monotonic()
        if text == self._text:
            return
        self._text = text
        try:
            self._deploy()
        except TextmillError as error:
            self._terminal.say(f"{error} The deployments stay as they were.")
            show_recipe_error(self._path.stem, str(error))

    def _deploy(self) -> None:
        from .deployments import deploy

        path = self._path
        say = self._terminal.say
        folder = path.absolute().parent
        names = deploy(load_recipe(path), path.stem, POOL, folder=folder, served=True, say=say)
        say(f"Deployed {', '.join(names)}")
