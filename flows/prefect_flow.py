"""The Prefect flow: a task for each stage and model, with training on Ray Train."""

import atexit
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.settings import get_current_settings

from ..schemas.loading import load_recipe
from .guard import descendants, guarding
from .ray_train import RayTrainer
from .runner import Result, Run


@flow(name="textmill", persist_result=False)
def pipeline(
    recipe: str | dict[str, Any], overrides: list[str] | None = None, stage: str | None = None
) -> Result:
    """Builds what is stale in a recipe's workspace.

    Args:
        recipe: The path of a recipe file as the worker sees it, or the recipe itself.
        overrides: Settings to change for this run, such as `models.encoder.steps=5000`.
        stage: Builds only this stage or model, and what it needs.
    """
    run = Run(load_recipe(recipe, overrides or ()), stage)
    with RayTrainer(run.recipe.compute.train) as trainer:
        return run.execute(trainer, _as_task)


def _as_task(name: str, work: Callable[[], str]) -> None:
    # The workspace knows what is stale, so Prefect caches nothing.
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
    def bring_up_to_date() -> None:
        get_run_logger().info("%s", work())

    bring_up_to_date()


def ensure_server() -> None:
    """Unless the user has named a server, starts Prefect's temporary one on loopback."""
    settings = get_current_settings()
    if not settings.api.url and settings.server.ephemeral.enabled:
        _start_temporary_server()


@cache
def _start_temporary_server() -> None:
    from prefect.server.api.server import SubprocessASGIServer

    before, until_exit = descendants(), ExitStack()
    SubprocessASGIServer().start()  # Prefect stops it at exit
    until_exit.enter_context(guarding([*descendants() - before]))
    atexit.register(until_exit.close)
