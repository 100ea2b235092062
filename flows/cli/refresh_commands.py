"""The commands that keep a workspace fresh."""

import signal
from contextlib import suppress
from typing import Annotated

import typer
from typer import Argument, Option

from .arguments import DryRun, Force, Local, OneStage, Overrides, RecipeArgument

app = typer.Typer()


@app.command()
def refresh(
    recipe: RecipeArgument,
    overrides: Overrides = None,
    local: Local = False,
    stage: OneStage = None,
    dry_run: DryRun = False,
    force: Force = False,
) -> None:
    """Take in new text with the ids kept, and have each model go on."""
    from ...schemas.config.loading import load_recipe
    from .. import api
    from ..engine.run_options import RunOptions
    from ..engine.runner import Run
    from .printing import print_refusals, print_result, print_table

    if dry_run:
        order = RunOptions(stage, refresh=True, force=force)
        print_table(Run(load_recipe(recipe, overrides or ()), order).explain())
        return
    result = api.refresh(recipe, overrides or (), local=local, stage=stage, force=force)
    print_result(result, only=[name for name in result.built if name not in result.refused])
    print_refusals(result)


@app.command()
def watch(recipe: RecipeArgument, overrides: Overrides = None, local: Local = False) -> None:
    """Refresh as text arrives, until Ctrl-C."""
    from ..incremental.watcher import Watcher

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Watcher(recipe, overrides or (), local).watch()


@app.command()
def rollback(
    model: Annotated[
        str, Argument(help="WORKSPACE/models/NAME for the version before, or NAME@N for that one.")
    ],
) -> None:
    """Publish an earlier version of a model."""
    from ..commands.rollback_clean import roll_back
    from ..terminal import Terminal

    before, now = roll_back(model, Terminal().say)
    print(
        f"Version {now} is published"
        + f", in place of {before}" * (before not in (None, now))
        + "."
    )


@app.command()
def clean(
    workspace: Annotated[
        str, Argument(help="A workspace. Or a recipe, whose data stages then run first.")
    ],
    overrides: Overrides = None,
    local: Annotated[bool, Option("--local", hidden=True)] = True,  # it always is
) -> None:
    """Remove what nothing refers to, excluded text, and the versions that learned from it."""
    from ...schemas.config.loading import load_recipe
    from ...schemas.errors import TextmillError
    from ...schemas.storage.paths import locate
    from ...schemas.workspace.workspace import Workspace
    from .. import api
    from ..commands import rollback_clean
    from ..engine.run_options import RunOptions
    from ..terminal import Terminal
    from .printing import print_cleaned

    display = Terminal()
    if is_a_recipe := locate(workspace).is_file() or workspace.endswith((".yaml", ".yml")):
        recipe = load_recipe(workspace, overrides or ())
        Workspace.existing(workspace := recipe.workspace)
        api.carry_out(recipe, RunOptions(trains=False), True, display, wait=True)
    elif overrides:
        raise TextmillError(f"{workspace} is no recipe, so it has no {overrides[0]!r} to change.")
    print_cleaned(rollback_clean.clean(Workspace.existing(workspace), display.say, is_a_recipe))
