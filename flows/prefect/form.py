"""A recipe as a form in Prefect's UI, and the recipe that a submitted form stands for.

Only the fields that the user changed are applied to the recipe as it was written. So a default that
depends on another key, as `steps` depends on `size`, follows that key.
"""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from ...schemas.config.loading import load_recipe, recipe_fields, resolved_fields
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.plugins import CodeSnapshot
from ...schemas.storage.paths import Location
from ..graph.builder import RunGraph
from ..graph.stages import STAGES
from .form_fields import (
    Fields,
    changed_values,
    field_values,
    shown_parameters,
    with_values,
    without_nulls,
)
from .form_schema import recipe_schema

# What a deployment has to remember is stored in its parameter schema, which the UI never edits.
WRITTEN = "x-textmill-recipe"  # the recipe as it was written
DEPLOYED = "x-textmill-parameters"  # every parameter's value when deployed, before any Edit
FOLDER = "x-textmill-folder"  # the folder that the recipe's relative paths start from
CODE = "x-textmill-code"  # the user's modules, for a worker that cannot see that folder
SERVED = "x-textmill-served"  # the process of `textmill serve` that deployed it, if one did
WITHDRAWN = "x-textmill-withdrawn"  # present while the recipe is no longer served
ERROR = "x-textmill-error"  # the notice that is shown while the served file is invalid

_KNOWLEDGE_STAGES = {"entities", "anchors"}

_OVERRIDES = {
    "title": "overrides",
    "description": "Sets any key of the recipe as KEY=VALUE, such as `words.min_count=2`. An "
    "override wins over the fields above.",
    "type": "array",
    "items": {"type": "string"},
}
_REBUILD = {
    "title": "rebuild",
    "description": "Builds new vocabularies where a refresh has frozen them.",
    "type": "boolean",
}
_FORCE = {
    "title": "force",
    "description": "Publishes a new version even if the gate would refuse it.",
    "type": "boolean",
}


def build_form(
    recipe: Recipe, one_stage: bool, rebuilds: bool = False, folder: Location | None = None
) -> tuple[Fields, Fields]:
    """Returns a deployment's parameter schema and its parameters. `folder` holds the recipe."""
    fields: Fields = {}
    values: Fields = {"recipe": without_nulls(resolved_fields(recipe))}
    if one_stage:
        stages = _stage_choices(recipe)
        fields["stage"] = {
            "title": "stage",
            "description": "The stage or model to build. Its stale inputs are built first.",
            "type": "string",
            "enum": stages,
        }
        values["stage"] = stages[0]
    fields["recipe"] = recipe_schema(recipe)
    fields["overrides"] = _OVERRIDES
    if rebuilds:
        fields["rebuild"] = _REBUILD
    fields["force"] = _FORCE

    schema = {
        "type": "object",
        "properties": {
            name: field | {"position": position}
            for position, (name, field) in enumerate(fields.items())
        },
        WRITTEN: recipe_fields(recipe),
        DEPLOYED: values,
        FOLDER: str(folder or Path.cwd()),
    }
    if recipe.code:
        schema[CODE] = CodeSnapshot.installed().modules
    return schema, shown_parameters(schema, values)


def _stage_choices(recipe: Recipe) -> list[str]:
    """Lists the data stages that the recipe has the inputs for, and then its models and tasks."""
    nodes = RunGraph(recipe, "documents" if recipe.corpus.sources else None).nodes
    used = {node.stage for node in nodes}
    stages = [stage for stage in STAGES if stage in used or _can_add(recipe, stage)]
    return list(dict.fromkeys([*stages, *(name for node in nodes for name in node.names)]))


def _can_add(recipe: Recipe, stage: str) -> bool:
    """Returns whether the recipe can build a stage that none of its models needs."""
    if stage in _KNOWLEDGE_STAGES and not recipe.knowledge.is_configured:
        return False
    try:
        RunGraph(recipe, stage)
    except TextmillError:
        return False
    return True


def submitted_recipe(
    schema: Fields, defaults: Fields, submitted: Fields, overrides: Sequence[str] = ()
) -> Recipe:
    """A field that `submitted` leaves out keeps the deployment's default."""
    CodeSnapshot.from_json(schema.get(CODE, {})).install()
    if WRITTEN not in schema:
        return load_recipe(submitted, overrides)
    deployed = schema.get(DEPLOYED) or {"recipe": resolved_fields(load_recipe(schema[WRITTEN]))}
    values = field_values(schema, defaults) | field_values(schema, {"recipe": submitted})
    changes = changed_values(values, field_values(schema, deployed))
    fields = with_values({"recipe": schema[WRITTEN]}, changes)["recipe"]
    return _load_from_folder(schema.get(FOLDER), fields, overrides)


def _load_from_folder(folder: str | None, fields: Fields, overrides: Sequence[str]) -> Recipe:
    """Relative paths never start at the working folder, which a worker deletes after the run."""
    if folder and Path(folder).is_dir():
        with chdir(folder):
            return load_recipe(fields, overrides)

    # Without the folder, relative paths are refused. To find them, the recipe is loaded in a
    # folder with a unique name, which then shows up in every path that was relative.
    with TemporaryDirectory(prefix="textmill-") as marker:
        nested = Path(marker, *["in"] * 16)  # deep enough that ../ does not climb out
        nested.mkdir(parents=True)
        with chdir(nested):
            recipe = load_recipe(fields, overrides)
    if Path(marker).name not in recipe.model_dump_json():
        return recipe
    if folder:
        raise TextmillError(
            f"A relative path in this run's parameters would start at {folder}, which is not a "
            "folder on this worker. Give an absolute path or a URL."
        )
    raise TextmillError(
        "This deployment does not say where a relative path in a run's parameters starts. Give "
        "an absolute path, or deploy the recipe again."
    )
