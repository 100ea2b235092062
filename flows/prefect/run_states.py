"""Brings runs to a final state on Prefect's server, where nothing else would."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

import psutil
from httpx import HTTPError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowFilter, FlowRunFilter, TaskRunFilter, WorkPoolFilter
from prefect.client.schemas.objects import FlowRun, State, TaskRun
from prefect.states import Cancelled, Cancelling, Crashed

FLOW = "textmill"
CANCEL_SECONDS = 45  # a worker kills a run that has not ended 30 seconds after it was asked to
RECORD_SECONDS = 8  # the server records the states of tasks in batches
_STARTED = ["PENDING", "RUNNING", "CANCELLING"]
_FINAL = ["COMPLETED", "FAILED", "CANCELLED", "CRASHED"]


def waiting_runs(client: SyncPrefectClient, deployment: UUID) -> list[FlowRun]:
    """Returns the deployment's runs that have not read their parameters yet."""
    criteria = _in_state("SCHEDULED", "PENDING") | {"deployment_id": {"any_": [deployment]}}
    runs: list[FlowRun] = []
    matching = FlowRunFilter.model_validate(criteria)
    while page := client.read_flow_runs(flow_run_filter=matching, offset=len(runs)):
        runs += page
    return runs


def cancel_runs_of(worker: psutil.Process, pool: str, say: Callable[[str], None]) -> None:
    """Cancels the worker's runs as the UI's Cancel does, and waits until they have ended."""
    with suppress(HTTPError, psutil.Error), get_client(sync_client=True) as client:
        children = {child.pid for child in worker.children(recursive=True)}
        runs = [run for run in _started_runs(client, pool) if _pid_of(run) in children]
        for run in runs:
            say(f"Cancelling the run {run.name}")
            client.set_flow_run_state(run.id, Cancelling(message="`textmill serve` was ended."))
        ids = {run.id for run in runs}
        _wait_while(
            lambda: any(run.id in ids for run in _started_runs(client, pool)), CANCEL_SECONDS
        )


def close_dead_runs(pool: str) -> None:
    """A run that ended with its worker would stay Running, and keep the next one waiting."""
    with suppress(HTTPError), get_client(sync_client=True) as client:
        for run in _started_runs(client, pool):
            pid = _pid_of(run)
            if pid and psutil.pid_exists(pid):
                continue
            final_state = Cancelled if run.state and run.state.is_cancelling() else Crashed
            client.set_flow_run_state(run.id, final_state(message="Its worker ended."), force=True)
        for task in _unfinished_tasks(client, _in_state(*_FINAL)):
            if not task.flow_run_id:
                continue
            if flow_state := client.read_flow_run(task.flow_run_id).state:
                state = State(type=flow_state.type, message="Its flow run has ended.")
                client.set_task_run_state(task.id, state, force=True)


def close_tasks_of(flow_run: str) -> None:
    """Cancels a stopped run's tasks, since its process may end before their states are recorded."""
    with suppress(HTTPError), get_client(sync_client=True) as client:
        for task in _unfinished_tasks(client, {"id": {"any_": [flow_run]}}):
            state = Cancelled(message="The run was stopped.")
            client.set_task_run_state(task.id, state, force=True)


def _unfinished_tasks(client: SyncPrefectClient, flow_runs: dict[str, Any]) -> list[TaskRun]:
    """Waits first for the states that are still on their way to the server."""

    def read() -> list[TaskRun]:
        return client.read_task_runs(
            flow_filter=FlowFilter.model_validate({"name": {"any_": [FLOW]}}),
            flow_run_filter=FlowRunFilter.model_validate(flow_runs),
            task_run_filter=TaskRunFilter.model_validate(_in_state("SCHEDULED", *_STARTED)),
        )

    _wait_while(read, RECORD_SECONDS)
    return read()


def _started_runs(client: SyncPrefectClient, pool: str) -> list[FlowRun]:
    return client.read_flow_runs(
        flow_run_filter=FlowRunFilter.model_validate(_in_state(*_STARTED)),
        work_pool_filter=WorkPoolFilter.model_validate({"name": {"any_": [pool]}}),
    )


def _in_state(*types: str) -> dict[str, Any]:
    return {"state": {"type": {"any_": types}}}


def _pid_of(run: FlowRun) -> int | None:
    pid = (run.infrastructure_pid or "").rpartition(":")[2]
    return int(pid) if pid.isdecimal() else None


def _wait_while(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        time.sleep(0.2)
