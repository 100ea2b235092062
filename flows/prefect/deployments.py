"""Deploys a recipe to a Prefect server: the whole pipeline, a single stage, and the refresh."""

import copy
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus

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
from ..reaper import find_process, identity_of
from ..telemetry import NO_ANALYTICS
from . import schedules
from .form import DEPLOYED, ERROR, FOLDER, SERVED, WITHDRAWN, WRITTEN, build_form
from .form_fields import Fields, keys_in, show_fields, shown_parameters
from .run_states import FLOW, waiting_runs
from .saved_parameters import carry_defaults, carry_parameters

# A recipe has three deployments, whose names are the recipe's with these suffixes.
WHOLE = ""
STAGE = "-stage"
REFRESH = "-refresh"
SUFFIXES = (WHOLE, STAGE, REFRESH)
_DESCRIPTIONS = {
    WHOLE: "Builds everything that is stale in the recipe's workspace.",
    STAGE: "Builds one stage or model in the recipe's workspace.",
    REFRESH: "Ingests new text, and continues training each model from its last version.",
}
ERROR_TAG = "recipe-is-invalid"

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
    """Creates or updates the deployments, and returns their names. What was set in the UI is kept.

    `folder` is where the recipe's relative paths start, if not at the working folder. A recipe that
    is `served` is withdrawn by the next `textmill serve` that is not given it.
    """
    crons = {WHOLE: cron, STAGE: None, REFRESH: recipe.refresh.cron}
    for expression in crons.values():
        schedules.new_schedule(expression, timezone)  # a mistake shows before anything is changed
    if forbidden := set(name) & set("/%&><"):
        raise TextmillError(f"A deployment's name cannot hold {min(forbidden)!r}. Choose another.")
    schemas = {suffix: _new_schema(recipe, suffix, folder, served) for suffix in SUFFIXES}

    url = require_server()
    with get_client(sync_client=True) as client, _explaining_http_errors(url):
        _require_pool(client, pool, url)
        for suffix, schema in schemas.items():
            existing = _find(client, name + suffix)
            if not existing:
                _create(client, name, suffix, pool, schema, crons[suffix], timezone)
                continue
            if served:
                _refuse_to_take_over(existing, schema)
            messages = _update(client, existing, suffix, pool, schema)
            messages += _update_schedule(client, existing, suffix, crons[suffix], timezone)
            for message in messages:
                say(f"{FLOW}/{existing.name}: {message}")
    return [f"{FLOW}/{name}{suffix}" for suffix in SUFFIXES]


def show_recipe_error(name: str, error: str) -> None:
    """Says in the UI that a served recipe's file is invalid, until it is deployed again.

    The deployments get a tag, and the error goes above their descriptions and their forms.
    """
    heading = "The recipe's file has an error, so runs still use its last valid version."
    # A deployment's description is Markdown, where the error is a code block. A form's is not.
    notice = f"**{heading}**\n\n{textwrap.indent(error, '    ')}\n\n"
    with suppress(HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
        for deployment in _served_deployments(client, name):
            schema = copy.deepcopy(_schema_of(deployment))
            schema[ERROR] = notice
            schema["properties"]["recipe"]["description"] = f"{heading} {error}"
            update = DeploymentUpdate(
                description=notice + _description_without_error(deployment),
                tags=list(dict.fromkeys([*deployment.tags, ERROR_TAG])),
                parameter_openapi_schema=schema,
            )
            client.update_deployment(deployment.id, update)


def _description_without_error(deployment: DeploymentResponse) -> str:
    notice = _schema_of(deployment).get(ERROR, "")
    return (deployment.description or "").replace(notice, "")


def withdraw(name: str, say: Say) -> None:
    """Stops a served recipe's deployments from running, until it is deployed again."""
    with get_client(sync_client=True) as client:
        for deployment in _served_deployments(client, name):
            _withdraw(client, deployment, say)


def withdraw_abandoned(pool: str, say: Say) -> None:
    """Withdraws the deployments of every `textmill serve` that has ended.

    It also names the pool's other scheduled deployments, since this worker will run them.
    """
    in_pool = WorkPoolFilter.model_validate({"name": {"any_": [pool]}})
    with get_client(sync_client=True) as client:
        deployments: list[DeploymentResponse] = []
        while page := client.read_deployments(work_pool_filter=in_pool, offset=len(deployments)):
            deployments += page
        for deployment in deployments:
            name = deployment.name
            if server := _schema_of(deployment).get(SERVED):
                if not find_process(server):
                    _withdraw(client, deployment, say)
            elif not deployment.paused and any(each.active for each in deployment.schedules):
                say(f"The deployment {name} is in this pool too, and runs on its schedule.")


def _withdraw(client: SyncPrefectClient, deployment: DeploymentResponse, say: Say) -> None:
    if WITHDRAWN in _schema_of(deployment):
        return
    schema = _schema_of(deployment) | {WITHDRAWN: {"was_paused": deployment.paused}}
    client.update_deployment(
        deployment.id, DeploymentUpdate(paused=True, parameter_openapi_schema=schema)
    )
    for run in waiting_runs(client, deployment.id):
        with suppress(ObjectNotFound):
            client.set_flow_run_state(run.id, Cancelled(message="It is no longer served."))
    say(f"Paused {FLOW}/{deployment.name}, whose recipe is no longer served")


def _new_schema(recipe: Recipe, suffix: str, folder: Location | None, served: bool) -> Fields:
    schema, _ = build_form(
        recipe, one_stage=suffix == STAGE, rebuilds=suffix == WHOLE, folder=folder
    )
    if served:
        schema[SERVED] = identity_of(psutil.Process())
    return schema


def _require_pool(client: SyncPrefectClient, pool: str, url: str) -> None:
    pools = [work_pool.name for work_pool in client.read_work_pools()]
    if pool not in pools:
        raise TextmillError(
            f"{url} has no work pool {pool!r}. {suggest(pool, pools)} "
            "`prefect work-pool create NAME --type process` makes one."
        )


def _create(
    client: SyncPrefectClient,
    name: str,
    suffix: str,
    pool: str,
    schema: Fields,
    cron: str | None,
    timezone: str | None,
) -> None:
    has_schedule = bool(cron) or suffix == REFRESH
    client.create_deployment(
        client.create_flow_from_name(FLOW),
        name + suffix,
        description=_DESCRIPTIONS[suffix],
        entrypoint=_entrypoint(suffix),
        work_pool_name=pool,
        parameters=shown_parameters(schema, schema[DEPLOYED]),
        parameter_openapi_schema=schema,
        enforce_parameter_schema=True,
        schedules=[schedules.new_schedule(cron, timezone)] if has_schedule else [],
        concurrency_limit=1,  # a late run queues on the server, and not as a waiting process
        job_variables={"env": NO_ANALYTICS},
    )


def _update(
    client: SyncPrefectClient, existing: DeploymentResponse, suffix: str, pool: str, schema: Fields
) -> list[str]:
    """Changes only what comes from the recipe. Returns messages about the saved defaults."""
    old_schema = _schema_of(existing)
    for schedule in existing.schedules:
        parameters = carry_parameters(old_schema, existing.parameters, schema, schedule.parameters)
        show_fields(schema, keys_in(parameters))
        if parameters != schedule.parameters:
            client.update_deployment_schedule(existing.id, schedule.id, parameters=parameters)
    for run in waiting_runs(client, existing.id):
        parameters = carry_parameters(old_schema, existing.parameters, schema, run.parameters)
        with _ignoring_not_found():
            client.update_flow_run(run.id, parameters=parameters)

    defaults, messages = carry_defaults(old_schema, existing.parameters, schema)
    variables = existing.job_variables or {}
    changes: Fields = {
        "entrypoint": _entrypoint(suffix),
        "parameters": defaults,
        "parameter_openapi_schema": schema,
        "job_variables": variables | {"env": NO_ANALYTICS | variables.get("env", {})},
    }
    if existing.work_pool_name != pool:
        changes["work_pool_name"] = pool
    if WITHDRAWN in old_schema:
        changes["paused"] = old_schema[WITHDRAWN]["was_paused"]
    if ERROR in old_schema:
        changes["description"] = _description_without_error(existing)
        changes["tags"] = [tag for tag in existing.tags if tag != ERROR_TAG]
    client.update_deployment(existing.id, DeploymentUpdate(**changes))
    return messages


def _update_schedule(
    client: SyncPrefectClient,
    existing: DeploymentResponse,
    suffix: str,
    cron: str | None,
    timezone: str | None,
) -> list[str]:
    """Returns a message if the schedule that was asked for will not fire."""
    if suffix == REFRESH:
        old_cron = _schema_of(existing).get(WRITTEN, {}).get("refresh", {}).get("cron")
        schedules.follow_refresh_cron(client, existing, old_cron, cron, timezone)
    elif cron:
        schedules.set_schedule(client, existing, cron, timezone)
    reason = cron and schedules.why_inactive(client.read_deployment(existing.id))
    return [reason] if reason else []


def _refuse_to_take_over(existing: DeploymentResponse, schema: Fields) -> None:
    old_schema = _schema_of(existing)
    folder = old_schema.get(FOLDER, schema[FOLDER])
    if SERVED not in old_schema and folder != schema[FOLDER]:
        raise TextmillError(
            f"`textmill deploy` made {FLOW}/{existing.name} from a recipe in {folder}. "
            "Rename this recipe, or delete that one's deployments."
        )


def _find(client: SyncPrefectClient, name: str) -> DeploymentResponse | None:
    try:
        return client.read_deployment_by_name(f"{FLOW}/{name}")
    except ObjectNotFound:
        return None


def _served_deployments(client: SyncPrefectClient, name: str) -> Iterator[DeploymentResponse]:
    for suffix in SUFFIXES:
        deployment = _find(client, name + suffix)
        if deployment and SERVED in _schema_of(deployment):
            yield deployment


def _schema_of(deployment: DeploymentResponse) -> Fields:
    return deployment.parameter_openapi_schema or {}


def _entrypoint(suffix: str) -> str:
    """The flow is named by its module and not by a file, so that workers need no checkout."""
    flow = refreshing if suffix == REFRESH else pipeline
    return f"{flow.fn.__module__}.{flow.fn.__name__}"


@contextmanager
def _ignoring_not_found() -> Iterator[None]:
    try:
        yield
    except HTTPStatusError as error:
        if error.response.status_code != HTTPStatus.NOT_FOUND:
            raise


@contextmanager
def _explaining_http_errors(url: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        cause = " ".join(str(error).split("\n")[:2])
        raise TextmillError(f"The Prefect server at {url} did not deploy it: {cause}") from None
