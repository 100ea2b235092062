"""Manages one schedule of each deployment, known by its slug. Any others are the user's."""

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from pydantic import ValidationError

from ...schemas.errors import TextmillError

SLUG = "textmill-cron"
HOURLY = "0 * * * *"


def cron_schedule(cron: str, timezone: str | None) -> CronSchedule:
    try:
        return CronSchedule(cron=cron, timezone=timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            raise TextmillError(f"{timezone!r} is not a time zone such as Europe/Paris.") from None
        raise TextmillError(f"{cron!r} is not a cron schedule such as '0 3 * * *'.") from None


def new_schedule(cron: str | None, timezone: str | None) -> DeploymentScheduleCreate:
    """Without `cron` the schedule is hourly and inactive, for the user to switch on in the UI."""
    schedule = cron_schedule(cron or HOURLY, timezone)
    return DeploymentScheduleCreate(schedule=schedule, active=bool(cron), slug=SLUG)


def set_schedule(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    cron: str,
    timezone: str | None,
    switch_on: bool = False,
) -> None:
    """An existing schedule keeps its parameters and its pause, and by default its time zone."""
    old = _managed_schedule(deployment)
    if not old:
        client.create_deployment_schedules(deployment.id, [new_schedule(cron, timezone)])
        return
    schedule = cron_schedule(cron, timezone or getattr(old.schedule, "timezone", None))
    active = old.active or switch_on
    client.update_deployment_schedule(deployment.id, old.id, active=active, schedule=schedule)


def follow_refresh_cron(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    old_cron: str | None,
    cron: str | None,
    timezone: str | None,
) -> None:
    """While `refresh.cron` is unchanged, whatever was done to its schedule in the UI stands."""
    old = _managed_schedule(deployment)
    if cron == old_cron:
        if old and timezone and isinstance(old.schedule, CronSchedule):
            set_schedule(client, deployment, old.schedule.cron, timezone)
    elif cron:
        set_schedule(client, deployment, cron, timezone, switch_on=not old_cron)
    else:
        if old:
            client.delete_deployment_schedule(deployment.id, old.id)  # its waiting runs go too
        client.create_deployment_schedules(deployment.id, [new_schedule(None, timezone)])


def why_inactive(deployment: DeploymentResponse) -> str | None:
    """Explains why the managed schedule will not fire, or returns None if it will."""
    schedule = _managed_schedule(deployment)
    if not schedule:
        return "its schedule was deleted in the UI. Add one there, or change refresh.cron."
    if deployment.paused or not schedule.active:
        return "its schedule stays paused. Switch it on in the UI."
    return None


def _managed_schedule(deployment: DeploymentResponse) -> DeploymentSchedule | None:
    return next((schedule for schedule in deployment.schedules if schedule.slug == SLUG), None)
