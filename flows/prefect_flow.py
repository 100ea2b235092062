"""The Prefect flow."""

from typing import Any

from prefect import flow, get_client
from prefect.runtime import deployment
from prefect.settings import get_current_settings

from ..schemas.errors import TextmillError
from ..schemas.loading import load_recipe
from .api import run_on_ray
from .form import submitted_recipe
from .orders import FEED, Order
from .prefect_tasks import Tasks
from .runner import Result


@flow(name="textmill", persist_result=False)
def pipeline(
    recipe: str | dict[str, Any],
    overrides: list[str] | None = None,
    stage: str | None = None,
    rebuild: bool = False,
) -> Result:
    """Builds what is stale in a recipe's workspace.

    Args:
        recipe: The path of a recipe file as the worker sees it, or the recipe itself.
        overrides: Settings to change for this run, such as `models.encoder.steps=5000`.
        stage: Builds only this stage or model, and what it needs.
        rebuild: Derives new ids where a refresh has kept them.
    """
    return _carry_out(recipe, overrides, Order(stage, rebuild=rebuild))


@flow(name="textmill", persist_result=False)
def refreshing(
    recipe: str | dict[str, Any], overrides: list[str] | None = None, stage: str | None = None
) -> Result:
    """Takes in new text, and has each model go on from its last version.

    Args:
        recipe: The path of a recipe file as the worker sees it, or the recipe itself.
        overrides: Settings to change for this run, such as `refresh.steps=100`.
        stage: Refreshes only this stage or model, and what it needs.
    """
    return _carry_out(recipe, overrides, Order(stage, refresh=True))


def _carry_out(recipe: str | dict[str, Any], overrides: list[str] | None, order: Order) -> Result:
    deployed: Any = deployment.id
    if deployed and isinstance(recipe, dict):
        with get_client(sync_client=True) as client:
            found = client.read_deployment(deployed)
        recipe = submitted_recipe(found.parameter_openapi_schema or {}, found.parameters, recipe)
    # Nobody is there to start a scheduled run again, so it waits for a workspace that is in use.
    wait = bool(deployed or FEED.get())
    return run_on_ray(load_recipe(recipe, overrides or ()), order, Tasks(), wait)


def ensure_server() -> None:
    """Unless the user has named a server, starts Prefect's temporary one on loopback."""
    settings = get_current_settings()
    if settings.api.url:
        require_server()
    elif settings.server.ephemeral.enabled:
        from . import temporary_server

        temporary_server.start()


def require_server() -> str:
    """The API of the server that the user has named."""
    if not (url := get_current_settings().api.url):
        raise TextmillError(
            "No Prefect server is named. Set PREFECT_API_URL, or try `textmill serve`."
        )
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise TextmillError(
                f"The Prefect server at {url} does not answer: {error}. Check PREFECT_API_URL."
            )
    return url
