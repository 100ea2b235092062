"""Deploys a recipe to a Prefect server: the whole pipeline, a single stage, and the refresh."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

from ..schemas.errors import TextmillError, suggest
from ..schemas.recipe import Recipe
from .form import form_of
from .prefect_flow import pipeline, refreshing, require_server
from .quiet import NO_ANALYTICS

OWN_SCHEDULE = "textmill-cron"
HOURLY = "0 * * * *"
# By the end of a deployment's name: its flow, and what it does.
KINDS = {
    "": (pipeline, "Builds all that is stale in the recipe's workspace."),
    "-stage": (pipeline, "Builds one stage or model in the recipe's workspace."),
    "-refresh": (refreshing, "Takes in new text, and has each model go on from its last version."),
}


def deploy(
    recipe: Recipe, name: str, pool: str, cron: str | None = None, timezone: str | None = None
) -> list[str]:
    """Gives the deployments' names. Schedules that were added in the UI are kept."""
    crons = {"": cron, "-refresh": recipe.refresh.cron}
    schedules = {kind: _schedule(own, timezone) for kind, own in crons.items() if own}
    if unfit := set(name) & set("/%&><"):
        raise TextmillError(f"A deployment's name cannot hold {min(unfit)!r}. Choose another.")
    url = require_server()
    with get_client(sync_client=True) as client, _refusals(url):
        if pool not in (pools := [found.name for found in client.read_work_pools()]):
            raise TextmillError(
                f"{url} has no work pool {pool!r}. {suggest(pool, pools)} "
                "`prefect work-pool create NAME --type process` makes one."
            )
        return [_deploy(client, recipe, name, kind, pool, schedules.get(kind)) for kind in KINDS]


def _deploy(client: Any, recipe: Recipe, stem: str, kind: str, pool: str, schedule: Any) -> str:
    name, (flow, description) = stem + kind, KINDS[kind]
    schedules, paused, variables = [schedule] if schedule else [], False, {}
    try:
        old = client.read_deployment_by_name(f"{pipeline.name}/{name}")
        paused, variables = old.paused, old.job_variables or {}
        keys = set(DeploymentScheduleCreate.model_fields)
        schedules += [
            DeploymentScheduleCreate(**kept.model_dump(include=keys))
            for kept in old.schedules
            if not (schedule and kept.slug == OWN_SCHEDULE)
        ]
    except ObjectNotFound:
        if flow is refreshing and not schedule:  # to be switched on in the UI
            schedules = [_schedule(HOURLY, None, active=False)]
    schema, parameters = form_of(recipe, kind == "-stage", rebuilds=not kind)
    client.create_deployment(
        client.create_flow_from_name(pipeline.name),
        name,
        description=description,
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",  # so workers need no checkout
        work_pool_name=pool,
        parameters=parameters,
        parameter_openapi_schema=schema,
        enforce_parameter_schema=True,
        schedules=schedules,
        paused=paused,
        concurrency_limit=1,  # a late run queues on the server, and not as a waiting process
        job_variables=variables | {"env": NO_ANALYTICS | variables.get("env", {})},
    )
    return f"{pipeline.name}/{name}"


def _schedule(cron: str, timezone: str | None, active: bool = True) -> DeploymentScheduleCreate:
    try:
        when = CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            raise TextmillError(f"{timezone!r} is no time zone such as Europe/Paris.") from None
        raise TextmillError(f"{cron!r} is no cron schedule such as '0 3 * * *'.") from None
    return DeploymentScheduleCreate(schedule=when, active=active, slug=OWN_SCHEDULE)


@contextmanager
def _refusals(url: str) -> Iterator[None]:
    try:
        yield
    except HTTPError as error:
        cause = " ".join(str(error).split("\n")[:2])
        raise TextmillError(f"The Prefect server at {url} did not deploy it: {cause}") from None
