"""Deploys a recipe to a Prefect server: the whole pipeline, a single stage, and the refresh."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil
from httpx import HTTPError, HTTPStatusError
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import WorkPoolFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled

from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError, suggest
from ...schemas.storage.paths import Location
from ..prefect_flow import pipeline, refreshing, require_server
from ..reaper import identity_of, living
from ..telemetry import NO_ANALYTICS
from . import schedules
from .form import FOLDER, SERVED, SHOWN, WITHDRAWN, WRITTEN, Fields, form_of
from .run_states import FLOW, waiting_runs
from .saved_parameters import carried_defaults, carried_parameters

WHOLE, STAGE, REFRESH = "", "-stage", "-refresh"
# By the end of a deployment's name: its flow, and what it does.
KINDS = {
    WHOLE: (pipeline, "Builds all that is stale in the recipe's workspace."),
    STAGE: (pipeline, "Builds one stage or model in the recipe's workspace."),
    REFRESH: (refreshing, "Takes in new text, and has each model go on from its last version."),
}

Say = Callable[[str], None]


def deploy(
    recipe: Recipe,
    name: str,
    pool: str,
    cron: str | None = None,
    timezone: str | None = None,
    *,
    folder: Location | None = None,
    served: bool = False,
    say: Say = print,
) -> list[str]:
    """Gives the deployments' names. What was set in the UI is kept.

    `folder` is where the recipe's relative paths started, if not here. What is `served` is
    withdrawn by the next `textmill serve` that is not given it.
    """
    crons = {WHOLE: cron, STAGE: None, REFRESH: recipe.refresh.cron}
    for given in crons.values():
        schedules.new_schedule(given, timezone)  # a mistake shows before anything is changed
    if unfit := set(name) & set("/%&><"):
        raise TextmillError(f"A deployment's name cannot hold {min(unfit)!r}. Choose another.")
    url = require_server()
    with get_client(sync_client=True) as client, _refusals(url):
        if pool not in (pools := [found.name for found in client.read_work_pools()]):
            raise TextmillError(
                f"{url} has no work pool {pool!r}. {suggest(pool, pools)} "
                "`prefect work-pool create NAME --type process` makes one."
            )
        for kind, own_cron in crons.items():
            schema, _ = form_of(recipe, kind == STAGE, rebuilds=kind == WHOLE, folder=folder)
            if served:
                schema[SERVED] = identity_of(psutil.Process())
            if not (old := _find(client, name + kind)):
                _create(client, name, kind, pool, schema, own_cron, timezone)
                continue
            if served:
                _refuse_to_take_over(old, schema)
            remarks = _update(client, old, kind, pool, schema)
            if kind == REFRESH:
                old_cron = _schema(old).get(WRITTEN, {}).get("refresh", {}).get("cron")
                schedules.follow_refresh_cron(client, old, old_cron, own_cron, timezone)
            elif own_cron:
                schedules.set_schedule(client, old, own_cron, timezone)
            if own_cron:
                remarks.append(schedules.remark_on(client.read_deployment(old.id)))
            for remark in filter(None, remarks):
                say(f"{FLOW}/{old.name}: {remark}")
    return [f"{FLOW}/{name}{kind}" for kind in KINDS]


def withdraw(name: str, say: Say) -> None:
    """Stops a served recipe's deployments from training, until it is deployed again."""
    with get_client(sync_client=True) as client:
        for kind in KINDS:
            if (found := _find(client, name + kind)) and SERVED in _schema(found):
                _withdraw(client, found, say)


def withdraw_abandoned(pool: str, say: Say) -> None:
    """Those of a `textmill serve` that has ended. Others that will fire in the pool are named."""
    in_pool = WorkPoolFilter.model_validate({"name": {"any_": [pool]}})
    with get_client(sync_client=True) as client:
        deployments: list[DeploymentResponse] = []
        while page := client.read_deployments(work_pool_filter=in_pool, offset=len(deployments)):
            deployments += page
        for found in deployments:
            if server := _schema(found).get(SERVED):
                if not living(server):
                    _withdraw(client, found, say)
            elif not found.paused and any(schedule.active for schedule in found.schedules):
                say(f"The deployment {found.name} is in this pool too, and runs on its schedule.")


def _withdraw(client: SyncPrefectClient, found: DeploymentResponse, say: Say) -> None:
    if WITHDRAWN in _schema(found):
        return
    schema = _schema(found) | {WITHDRAWN: {"was_paused": found.paused}}
    client.update_deployment(
        found.id, DeploymentUpdate(paused=True, parameter_openapi_schema=schema)
    )
    for run in waiting_runs(client, found.id):
        with suppress(ObjectNotFound):
            client.set_flow_run_state(run.id, Cancelled(message="It is no longer served."))
    say(f"Paused {FLOW}/{found.name}, whose recipe is no longer served")


def _create(
    client: SyncPrefectClient,
    name: str,
    kind: str,
    pool: str,
    schema: Fields,
    cron: str | None,
    timezone: str | None,
) -> None:
    client.create_deployment(
        client.create_flow_from_name(FLOW),
        name + kind,
        description=KINDS[kind][1],
        entrypoint=_entrypoint(kind),
        work_pool_name=pool,
        parameters=schema[SHOWN],
        parameter_openapi_schema=schema,
        enforce_parameter_schema=True,
        schedules=[schedules.new_schedule(cron, timezone)] if cron or kind == REFRESH else [],
        concurrency_limit=1,  # a late run queues on the server, and not as a waiting process
        job_variables={"env": NO_ANALYTICS},
    )


def _update(
    client: SyncPrefectClient, old: DeploymentResponse, kind: str, pool: str, schema: Fields
) -> list[str]:
    """Changes only what comes from the recipe. Gives what became of the saved defaults."""
    old_schema, variables = _schema(old), old.job_variables or {}
    for schedule in old.schedules:
        carried = carried_parameters(old_schema, old.parameters, schema, schedule.parameters)
        if carried != schedule.parameters:
            client.update_deployment_schedule(old.id, schedule.id, parameters=carried)
    for run in waiting_runs(client, old.id):
        carried = carried_parameters(old_schema, old.parameters, schema, run.parameters)
        with _unless_gone():
            client.update_flow_run(run.id, parameters=carried)

    defaults, remarks = carried_defaults(old_schema, old.parameters, schema)
    changes: dict[str, Any] = {
        "entrypoint": _entrypoint(kind),
        "parameters": defaults,
        "parameter_openapi_schema": schema,
        "job_variables": variables | {"env": NO_ANALYTICS | variables.get("env", {})},
    }
    if old.work_pool_name != pool:
        changes["work_pool_name"] = pool
    if WITHDRAWN in old_schema:
        changes["paused"] = old_schema[WITHDRAWN]["was_paused"]
    client.update_deployment(old.id, DeploymentUpdate(**changes))
    return remarks


def _refuse_to_take_over(old: DeploymentResponse, schema: Fields) -> None:
    folder = _schema(old).get(FOLDER, schema[FOLDER])
    if SERVED not in _schema(old) and folder != schema[FOLDER]:
        raise TextmillError(
            f"`textmill deploy` made {FLOW}/{old.name} from a recipe in {folder}. "
            "Rename this recipe, or delete that one's deployments."
        )


def _find(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{FLOW}/{name}")
    except ObjectNotFound:
        return None


def _schema(deployment: DeploymentResponse) -> Fields:
    return deployment.parameter_openapi_schema or {}


def _entrypoint(kind: str) -> str:
    """A module's name, so that workers need no checkout."""
    function = KINDS[kind][0].fn
    return f"{function.__module__}.{function.__name__}"


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except HTTPStatusError as error:
        if error.response.status_code != 404:
            raise


@contextmanager
def _refusals(url: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        cause = " ".join(str(error).split("\n")[:2])
        raise TextmillError(f"The Prefect server at {url} did not deploy it: {cause}") from None
