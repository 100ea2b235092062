"""The way in from Python."""

from collections.abc import Sequence

from ..schemas.loading import RecipeLike, load_recipe, recipe_fields
from .quiet import keep_prefect_at_home, logging_to
from .runner import Result, Run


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
    # A mistake shows here, before any server has started.
    checked = Run(load_recipe(recipe, overrides), stage)
    with logging_to(checked.workspace):
        if local:
            return checked.execute()
        keep_prefect_at_home()
        from .prefect_flow import ensure_server, pipeline

        checked.display.say("Starting the Prefect flow")
        ensure_server()
        return pipeline(recipe_fields(checked.recipe), stage=stage)
