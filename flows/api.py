"""The way in from Python."""

from collections.abc import Sequence

from ..schemas.loading import RecipeLike, load_recipe, recipe_fields
from ..schemas.recipe import Recipe
from .backend import Backend
from .display import Display
from .logs import logging_to
from .observer import Observer
from .quiet import keep_prefect_at_home
from .runner import Result, Run
from .stages import Graph


def run(
    recipe: RecipeLike,
    overrides: Sequence[str] = (),
    *,
    local: bool = False,
    stage: str | None = None,
) -> Result:
    """Builds what is stale, as a Prefect flow that trains through Ray Train.

    `recipe` is a `Recipe`, a dict or a YAML file's path, and `overrides` are `KEY=VALUE` strings.
    `local` uses neither Prefect nor Ray. `stage` builds only that stage or model, and its inputs.
    """
    recipe, display = load_recipe(recipe, overrides), Display()
    if local:
        with logging_to((checked := Run(recipe, stage)).workspace):
            return checked.execute(Backend(recipe.compute, display), display)
    # A mistake shows here, before any server has started. A job's files may be out of sight.
    Graph(recipe, stage)
    with logging_to(None if recipe.compute.submits_a_job else Run(recipe, stage).workspace):
        keep_prefect_at_home()
        from .prefect_flow import ensure_server, pipeline

        display.say("Starting the Prefect flow")
        ensure_server()
        return pipeline(recipe_fields(recipe), stage=stage)


def run_on_ray(recipe: Recipe, stage: str | None, observer: Observer, wait: bool) -> Result:
    """What the flow does. With `wait`, a workspace that is in use is waited for."""
    if recipe.compute.submits_a_job:
        from .ray_job import submit

        return submit(recipe, stage, observer, wait)
    from .ray_backend import RayBackend

    checked = Run(recipe, stage)
    with (
        logging_to(checked.workspace),
        RayBackend(recipe.compute, observer, checked.shared_files) as backend,
    ):
        return checked.execute(backend, observer, wait)
