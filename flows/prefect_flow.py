"""The Prefect flows. Deployments store this module's path, so it must not move."""

import logging
from collections.abc import Callable
from typing import Any, cast

from prefect import flow, get_client
from prefect.client.schemas.objects import State
from prefect.exceptions import CancelledRun, TerminationSignal
from prefect.runtime import deployment, flow_run
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Failed

from ..schemas.config.loading import load_recipe
from ..schemas.config.recipe import Recipe
from ..schemas.errors import TextmillError
from .engine.run_options import FEED, RunOptions
from .engine.runner import Result
from .prefect.form import WITHDRAWN, submitted_recipe
from .prefect.run_states import FLOW, close_tasks_of
from .prefect.tasks import REFUSED, PrefectTasks, refusal_line
from .ray.launch import run_on_ray


class RefusedRun(TextmillError):
    """What calling a flow raises if it ends in the state Refused."""

    def __init__(self, result: Result):
        lines = [refusal_line(name, reason) for name, reason in result.refused.items()]
        super().__init__(" ".join(lines))
        self.result = result

    def __reduce__(self) -> tuple[type["RefusedRun"], tuple[Result]]:
        return RefusedRun, (self.result,)


@flow(name=FLOW, persist_result=False)
def pipeline(
    recipe: str | dict[str, Any],
    overrides: list[str] | None = None,
    stage: str | None = None,
    rebuild: bool = False,
    force: bool = False,
) -> Result | State:
    """Builds what is stale in a recipe's workspace.

    Args:
        recipe: The path of a recipe file as the worker sees it, or the recipe itself.
        overrides: Settings to change for this run, such as `models.encoder.steps=5000`.
        stage: Builds only this stage or model, and what it needs.
        rebuild: Derives new ids where a refresh has kept them.
        force: Publishes a new version even if the gate would refuse it.
    """
    return _run_in_flow(recipe, overrides or [], RunOptions(stage, rebuild=rebuild, force=force))


@flow(name=FLOW, persist_result=False)
def refreshing(
    recipe: str | dict[str, Any],
    overrides: list[str] | None = None,
    stage: str | None = None,
    force: bool = False,
) -> Result | State:
    """Takes in new text, and continues each model from its last version.

    Args:
        recipe: The path of a recipe file as the worker sees it, or the recipe itself.
        overrides: Settings to change for this run, such as `refresh.steps=100`.
        stage: Refreshes only this stage or model, and what it needs.
        force: Publishes a new version even if the gate would refuse it.
    """
    return _run_in_flow(recipe, overrides or [], RunOptions(stage, refresh=True, force=force))


def call_flow(run: Callable[..., Result | State], recipe: dict[str, Any], **options: Any) -> Result:
    """Runs a flow in this process, and returns its result even if a model was refused."""
    try:
        return cast(Result, run(recipe, **options))
    except RefusedRun as refused:
        return refused.result
    except CancelledRun:
        raise KeyboardInterrupt from None


def _run_in_flow(
    recipe: str | dict[str, Any], overrides: list[str], options: RunOptions
) -> Result | State:
    # Nobody is there to start a scheduled run again, so it waits for a workspace that is in use.
    wait = bool(deployment.id or FEED.get())
    tasks = PrefectTasks()
    try:
        result = run_on_ray(_load_submitted_recipe(recipe, overrides), options, tasks, wait)
    except KeyboardInterrupt:  # Prefect would call it a crash
        close_tasks_of(str(flow_run.id))
        return Cancelled(message="Ctrl-C ended it.")
    except TerminationSignal:  # Prefect knows whether it is a cancellation
        close_tasks_of(str(flow_run.id))
        raise
    for name, folder in result.models.items():
        tasks.log(logging.INFO, f"The model {name} is in {folder}")
    tasks.log(logging.INFO, f"The report is {result.report}")
    if not result.refused:
        return result
    refused = RefusedRun(result)
    logging.getLogger("prefect.flow_runs").addFilter(_hide_refusal_traceback)
    return Failed(name=REFUSED, message=str(refused), data=refused)


def _hide_refusal_traceback(record: logging.LogRecord) -> bool:
    """A log filter. Without it, a worker logs a refused run as an "unexpected exception"."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, RefusedRun)


def _load_submitted_recipe(recipe: str | dict[str, Any], overrides: list[str]) -> Recipe:
    if not deployment.id or isinstance(recipe, str):
        return load_recipe(recipe, overrides)
    with get_client(sync_client=True) as client:
        deployed = client.read_deployment(str(deployment.id))
    schema = deployed.parameter_openapi_schema or {}
    if WITHDRAWN in schema:
        raise TextmillError(
            f"The recipe of {deployed.name} is no longer served. Name it to `textmill serve` again."
        )
    return submitted_recipe(schema, deployed.parameters, recipe, overrides)


def require_server() -> str:
    """Returns the API URL of the server that the user has named, after a health check."""
    url = get_current_settings().api.url
    if not url:
        raise TextmillError(
            "No Prefect server is named. Set PREFECT_API_URL, or try `textmill serve`."
        )
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise TextmillError(
                f"The Prefect server at {url} does not answer: {error}. Check PREFECT_API_URL."
            )
    return url
