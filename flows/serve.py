"""`textmill serve`: Prefect's server, its UI and a worker, with recipes deployed to them."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from httpx import HTTPError

from ..schemas.errors import TextmillError
from ..schemas.loading import load_recipe
from .display import Display
from .graph import Graph
from .guard import end, guarding
from .quiet import keep_prefect_at_home

POOL = "textmill"
START_SECONDS = 300
_DEFAULTS = {
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_WORKER_QUERY_SECONDS": "2",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
}


def serve(recipes: Sequence[Path], port: int) -> None:
    """Returns after Ctrl-C. A recipe that is edited meanwhile is deployed again."""
    names = [path.stem for path in recipes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise TextmillError(f"Two recipes are named {twice[0]}. Rename one of them.")
    for path in recipes:
        Graph(load_recipe(path), None)
    _require_free(port)
    address, display = f"http://127.0.0.1:{port}", Display()
    keep_prefect_at_home()
    os.environ.update(_DEFAULTS | dict(os.environ), PREFECT_API_URL=f"{address}/api")
    os.environ.update(PREFECT_SERVER_UI_API_URL="/api")  # so it also works through an SSH tunnel
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)

    with suppress(KeyboardInterrupt), ExitStack() as stack:
        from prefect.settings import get_current_settings

        (home := get_current_settings().home).mkdir(parents=True, exist_ok=True)
        (log := home / f"textmill-serve-{port}.log").write_bytes(b"")
        display.say(f"Starting Prefect. Its messages go to {log}")
        server = stack.enter_context(_running([f"{__package__}.prefect_server", str(port)], log))
        _prepare(server, log)
        _close_dead_runs()
        stack.callback(_close_dead_runs)
        seen = {path: _redeploy(path, None, display) for path in recipes}
        worker = stack.enter_context(_running(["prefect", "worker", "start", "--pool", POOL], log))
        display.console.print(f"The UI is at {address}/v2/deployments. Ctrl-C ends it all.")
        while server.poll() is None and worker.poll() is None:
            time.sleep(1)
            seen = {path: _redeploy(path, text, display) for path, text in seen.items()}
        raise TextmillError(f"Prefect has stopped. The cause is in {log}.")


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise TextmillError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another "
            "with --port, or use `textmill deploy` with the server that is there."
        ) from None


@contextmanager
def _running(module: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Out of Ctrl-C's reach, so that the runs end first and the server hears of it."""
    command = [sys.executable, "-P", "-m", *module]
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
    with guarding([handle := psutil.Process(process.pid)]):
        try:
            yield process
        finally:
            end(handle)
            process.wait()


def _prepare(server: subprocess.Popen[bytes], log: Path) -> None:
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.exceptions import ObjectAlreadyExists
    from prefect.workers.process import ProcessWorker

    deadline = time.monotonic() + START_SECONDS
    with get_client(sync_client=True) as client:
        while client.api_healthcheck():
            if server.poll() is not None or time.monotonic() > deadline:
                raise TextmillError(f"Prefect's server did not start. The cause is in {log}.")
            time.sleep(0.3)
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(
                WorkPoolCreate(name=POOL, type="process", base_job_template=template)
            )


def _close_dead_runs() -> None:
    """A run that ended with its worker would stay Running, and keep the next one waiting."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, WorkPoolFilter
    from prefect.states import Crashed

    started = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
    with suppress(HTTPError), get_client(sync_client=True) as client:
        for run in client.read_flow_runs(
            flow_run_filter=FlowRunFilter.model_validate(started),
            work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [POOL]}}),
        ):
            pid = (run.infrastructure_pid or "").rpartition(":")[2]
            if not (pid.isdecimal() and psutil.pid_exists(int(pid))):
                client.set_flow_run_state(run.id, Crashed(message="Its worker ended."), force=True)


def _redeploy(path: Path, deployed: bytes | None, display: Display) -> bytes | None:
    """Gives the text that was last looked at."""
    from .deployments import deploy

    try:
        text = path.read_bytes()
    except OSError:  # an editor is in the middle of saving it
        return deployed
    if text != deployed:
        try:
            display.say(f"Deployed {', '.join(deploy(load_recipe(path), path.stem, POOL))}")
        except TextmillError as error:
            if deployed is None:
                raise
            display.say(f"{error} The last good version stays deployed.")
    return text
