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
    """Ingest new text with the vocabularies frozen, and continue training each model."""
    from ...schemas.config.loading import load_recipe
    from .. import api
    from ..engine.run_options import RunOptions
    from ..engine.runner import Run
    from .printing import print_result, print_table

    if dry_run:
        options = RunOptions(stage, refresh=True, force=force)
        print_table(Run(load_recipe(recipe, overrides or ()), options).explain())
        return
    result = api.refresh(recipe, overrides or (), local=local, stage=stage, force=force)
    print_result(result, only=result.built)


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
        str,
        Argument(help="WORKSPACE/models/NAME for the last good version, or NAME@N for version N."),
    ],
) -> None:
    """Publish an earlier version of a model."""
    from ..commands.rollback_clean import roll_back
    from ..terminal import Terminal

    previous, published = roll_back(model, Terminal().say)
    if previous in (None, published):
        print(f"Version {published} is published.")
    else:
        print(f"Version {published} is published, in place of {previous}.")


@app.command()
def clean(
    workspace: Annotated[
        str, Argument(help="A workspace, or a recipe. A recipe's data stages run first.")
    ],
    overrides: Overrides = None,
    local: Annotated[bool, Option("--local", hidden=True)] = True,  # cleaning is always local
) -> None:
    """Remove unused artifacts, excluded text, and the versions that were trained on it."""
    from ...schemas.config.loading import load_recipe
    from ...schemas.errors import TextmillError
    from ...schemas.storage.paths import locate
    from ...schemas.workspace.workspace import Workspace
    from .. import api
    from ..commands import rollback_clean
    from ..engine.run_options import RunOptions
    from ..terminal import Terminal
    from .printing import print_cleaned

    terminal = Terminal()
    is_recipe = locate(workspace).is_file() or workspace.endswith((".yaml", ".yml"))
    if is_recipe:
        recipe = load_recipe(workspace, overrides or ())
        target = Workspace.existing(recipe.workspace)
        api.carry_out(recipe, RunOptions(trains=False), True, terminal, wait=True)
    elif overrides:
        raise TextmillError(f"{workspace} is not a recipe, so it has no {overrides[0]!r} to set.")
    else:
        target = Workspace.existing(workspace)
    print_cleaned(rollback_clean.clean(target, terminal.say, has_just_run=is_recipe))
