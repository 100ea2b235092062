"""The way in from Python."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ..schemas.config.loading import RecipeLike, load_recipe, recipe_fields
from ..schemas.config.recipe import Recipe
from ..schemas.storage.cache import writable_or_temporary
from .engine.backend import Backend
from .engine.run_options import FEED, RunOptions
from .engine.runner import Result, Run
from .graph.builder import RunGraph
from .logs import logging_to
from .telemetry import disable_prefect_telemetry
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
    options = RunOptions(stage, rebuild=rebuild, force=force)
    return carry_out(load_recipe(recipe, overrides), options, local, Terminal())


def refresh(
    recipe: RecipeLike,
    overrides: Sequence[str] = (),
    *,
    local: bool = False,
    stage: str | None = None,
    force: bool = False,
) -> Result:
    """Takes in what has changed with the ids kept, and continues each model from its last version.

    The arguments are those of `run`.
    """
    recipe = load_recipe(recipe, overrides)
    options = RunOptions(stage, refresh=True, force=force)
    would_start_server = not (local or recipe.compute.submits_a_job)
    if would_start_server and Run(recipe, options).is_up_to_date():  # which is not worth one
        local = True
        options = replace(options, trains=False)
    return carry_out(recipe, options, local, Terminal())


def carry_out(
    recipe: Recipe, options: RunOptions, local: bool, terminal: Terminal, wait: bool = False
) -> Result:
    """With `wait`, it waits for a workspace that is in use."""
    if local:
        run = Run(recipe, options)
        with logging_to(run.workspace):
            return run.execute(Backend(recipe.compute, terminal), terminal, wait)
    # A mistake shows here, before any server has started. A Ray job's files may be out of sight.
    RunGraph(recipe, options.stage)
    run = None if recipe.compute.submits_a_job else Run(recipe, options)
    from .ray.backend import starting_early

    terminal.say("Starting the Prefect flow")
    disable_prefect_telemetry()
    os.environ.setdefault("PREFECT_HOME", str(writable_or_temporary(Path.home() / ".prefect")))
    with logging_to(run and run.workspace), ExitStack() as stack:
        from .prefect import temporary_server

        server = temporary_server.start_if_needed()
        if run:
            stack.enter_context(starting_early(run))
        from .prefect_flow import require_server

        if server:
            stack.enter_context(temporary_server.reporting_to(server))
        else:
            require_server()
        return _run_flow(recipe, options, wait)


def _run_flow(recipe: Recipe, options: RunOptions, wait: bool) -> Result:
    from .prefect_flow import call_flow, pipeline, refreshing

    fields = recipe_fields(recipe)
    parameters = {"stage": options.stage, "force": options.force}
    if not options.refresh:
        return call_flow(pipeline, fields, rebuild=options.rebuild, **parameters)
    token = FEED.set(options.feed if wait else None)
    try:
        return call_flow(refreshing, fields, **parameters)
    finally:
        FEED.reset(token)
