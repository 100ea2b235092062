"""The one schedule of a deployment that textmill looks after. The others are the user's."""

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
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
            raise TextmillError(f"{timezone!r} is no time zone such as Europe/Paris.") from None
        raise TextmillError(f"{cron!r} is no cron schedule such as '0 3 * * *'.") from None


def new_schedule(cron: str | None, timezone: str | None) -> DeploymentScheduleCreate:
    """Without `cron` it is an hourly one, to be switched on in the UI."""
    when = cron_schedule(cron or HOURLY, timezone)
    return DeploymentScheduleCreate(schedule=when, active=bool(cron), slug=SLUG)


def set_schedule(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    cron: str,
    timezone: str | None,
    switch_on: bool = False,
) -> None:
    """One that is there keeps its parameters, whether it is paused, and its time zone if none."""
    if not (old := next((each for each in deployment.schedules if each.slug == SLUG), None)):
        client.create_deployment_schedules(deployment.id, [new_schedule(cron, timezone)])
        return
    when = cron_schedule(cron, timezone or getattr(old.schedule, "timezone", None))
    active = old.active or switch_on
    client.update_deployment_schedule(deployment.id, old.id, active=active, schedule=when)


def follow_refresh_cron(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    old_cron: str | None,
    cron: str | None,
    timezone: str | None,
) -> None:
    """While `refresh.cron` is unchanged, whatever was done to its schedule in the UI stands."""
    old = next((each for each in deployment.schedules if each.slug == SLUG), None)
    if cron == old_cron:
        if old and timezone and isinstance(old.schedule, CronSchedule):
            set_schedule(client, deployment, old.schedule.cron, timezone)
    elif cron:
        set_schedule(client, deployment, cron, timezone, switch_on=not old_cron)
    else:
        if old:
            client.delete_deployment_schedule(deployment.id, old.id)  # and its waiting runs
        client.create_deployment_schedules(deployment.id, [new_schedule(None, timezone)])


def remark_on(deployment: DeploymentResponse) -> str:
    """Why a schedule that was asked for will not fire, or nothing."""
    own = next((each for each in deployment.schedules if each.slug == SLUG), None)
    if not own:
        return "its schedule was deleted in the UI. Add one there, or change refresh.cron."
    if deployment.paused or not own.active:
        return "its schedule stays paused. Switch it on in the UI."
    return ""
