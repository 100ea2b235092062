"""The way in from Python."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..schemas.config.loading import RecipeLike, load_recipe, recipe_fields
from ..schemas.config.recipe import Recipe
from ..schemas.storage.cache import writable_or_temporary
from .engine.backend import Backend
from .engine.graph import RunGraph
from .engine.observer import Observer
from .engine.run_options import FEED, RunOptions
from .engine.runner import Result, Run
from .logs import logging_to
from .telemetry import keep_prefect_at_home
from .terminal import Terminal


def run(
    recipe: RecipeLike,
    overrides: Sequence[str] = (),
    *,
    local: bool = False,
    stage: str | None = None,
    rebuild: bool = False,
    force: bool = False,
) -> Result:
    """Builds what is stale, as a Prefect flow that trains through Ray Train.

    `recipe` is a `Recipe`, a dict or a YAML file's path, and `overrides` are `KEY=VALUE` strings.
    `local` uses neither Prefect nor Ray. `stage` builds only that stage or model, and its inputs.
    `rebuild` derives new ids where a refresh has kept them. `force` publishes a new version that
    the gate would refuse; without it, the result's `refused` says why one was not published.
    """
    order = RunOptions(stage, rebuild=rebuild, force=force)
    return carry_out(load_recipe(recipe, overrides), order, local, Terminal())


def refresh(
    recipe: RecipeLike,
    overrides: Sequence[str] = (),
    *,
    local: bool = False,
    stage: str | None = None,
    force: bool = False,
) -> Result:
    """Takes in what has changed with the ids kept, and has each model go on from its last version.

    The arguments are those of `run`.
    """
    recipe, order = load_recipe(recipe, overrides), RunOptions(stage, refresh=True, force=force)
    if not (local or recipe.compute.submits_a_job):  # no server is started only to find nothing
        local = all(why == "up to date" for _, why in Run(recipe, order).explain())
        order = replace(order, trains=not local)
    return carry_out(recipe, order, local, Terminal())


def carry_out(
    recipe: Recipe, order: RunOptions, local: bool, display: Terminal, wait: bool = False
) -> Result:
    if local:
        with logging_to((checked := Run(recipe, order)).workspace):
            return checked.execute(Backend(recipe.compute, display), display, wait)
    # A mistake shows here, before any server has started. A job's files may be out of sight.
    RunGraph(recipe, order.stage)
    with logging_to(None if recipe.compute.submits_a_job else Run(recipe, order).workspace):
        keep_prefect_at_home()
        os.environ.setdefault("PREFECT_HOME", str(writable_or_temporary(Path.home() / ".prefect")))
        from .prefect_flow import ensure_server, pipeline, refreshing, result_of

        display.say("Starting the Prefect flow")
        ensure_server()
        fields, options = recipe_fields(recipe), {"stage": order.stage, "force": order.force}
        if not order.refresh:
            return result_of(pipeline, fields, rebuild=order.rebuild, **options)
        before = FEED.set(order.feed if wait else None)
        try:
            return result_of(refreshing, fields, **options)
        finally:
            FEED.reset(before)


def run_on_ray(recipe: Recipe, order: RunOptions, observer: Observer, wait: bool) -> Result:
    """What the flow does. With `wait`, a workspace that is in use is waited for."""
    if recipe.compute.submits_a_job:
        from .ray.job import submit

        return submit(recipe, order, observer, wait)
    from .ray.backend import RayBackend

    checked = Run(recipe, order)
    with (
        logging_to(checked.workspace),
        RayBackend(recipe.compute, observer, checked.shared_files) as backend,
    ):
        return checked.execute(backend, observer, wait)
