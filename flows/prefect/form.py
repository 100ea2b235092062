"""A recipe as a form in Prefect's UI, and the recipe that a filled form stands for.

The form shows every key with its value. Only those that were changed are laid over the recipe as
it was written, so a default that depends on another key, as `steps` does on `size`, follows it.
"""

import copy
import json
import re
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from ...schemas.config.loading import load_recipe, recipe_fields, resolved_fields
from ...schemas.config.recipe import Recipe
from ...schemas.errors import TextmillError
from ...schemas.methods.neural import NeuralSettings
from ...schemas.plugins import CodeSnapshot
from ...schemas.storage.paths import Location
from ..engine.graph import RunGraph
from ..engine.stages import STAGES

Fields = dict[str, Any]
Key = tuple[str, ...]  # of one field of a form, such as ("recipe", "corpus", "where")

# What a deployment has to remember rides in its parameter schema, which the UI leaves alone.
WRITTEN = "x-textmill-recipe"  # the recipe as it was written
SHOWN = "x-textmill-parameters"  # the parameters as they were deployed, before any Edit
FOLDER = "x-textmill-folder"  # where the recipe's relative paths started
CODE = "x-textmill-code"  # the user's modules, for a worker that does not see that folder
SERVED = "x-textmill-served"  # the process of `textmill serve` that deployed it, if one did
WITHDRAWN = "x-textmill-withdrawn"  # present while it is no longer served

# The keys that are most often changed come first, each within its own group.
_FIRST = ["workspace", "models", "corpus", "sources", "path", "method", "size", "steps", "dim"]
_OVERRIDES = {
    "title": "overrides",
    "description": "Further settings as KEY=VALUE, such as models.encoder.steps=5000.",
    "type": "array",
    "items": {"type": "string"},
}
_FORCE = {
    "title": "force",
    "description": "Publishes a new version even if the gate would refuse it.",
    "type": "boolean",
}


def form_of(
    recipe: Recipe, one_stage: bool, rebuilds: bool = False, folder: Location | None = None
) -> tuple[Fields, Fields]:
    """A deployment's parameter schema, and its parameters. `folder` is that of the recipe."""
    fields = _plain(Recipe.model_json_schema(), "recipe")
    for key, named in (("models", recipe.models), ("tasks", recipe.tasks)):
        fields["properties"][key] = {
            "title": key,
            "description": Recipe.model_fields[key].description,
            "type": "object",
            "position": fields["properties"][key]["position"],
            "properties": {n: _plain(own.model_json_schema(), n) for n, own in named.items()},
        }
    properties = {"recipe": fields, "overrides": _OVERRIDES}
    values = {"recipe": _without_nulls(resolved_fields(recipe))}
    if one_stage:
        nodes = RunGraph(recipe, "documents" if recipe.has_data else None).nodes
        names = list(dict.fromkeys([*STAGES, *(name for node in nodes for name in node.names)]))
        about = "The stage or model to build, after whatever stale it needs."
        stage = {"title": "stage", "description": about, "type": "string", "enum": names}
        properties, values = {"stage": stage} | properties, values | {"stage": names[0]}
    if rebuilds:
        about = "Derive new ids where a refresh has kept them."
        properties["rebuild"] = {"title": "rebuild", "description": about, "type": "boolean"}
    properties["force"] = _FORCE
    placed = {name: field | {"position": n} for n, (name, field) in enumerate(properties.items())}
    remembered = {
        WRITTEN: recipe_fields(recipe),
        SHOWN: copy.deepcopy(values),
        FOLDER: str(folder or Path.cwd()),
    }
    if recipe.code:
        remembered[CODE] = CodeSnapshot.installed().modules
    return {"type": "object", "properties": placed} | remembered, values


def submitted_recipe(
    schema: Fields, defaults: Fields, submitted: Fields, overrides: Sequence[str] = ()
) -> Recipe:
    """What is left out keeps the deployment's value."""
    CodeSnapshot.from_json(schema.get(CODE, {})).install()
    if WRITTEN not in schema:
        return load_recipe(submitted, overrides)
    shown = schema.get(SHOWN) or {"recipe": resolved_fields(load_recipe(schema[WRITTEN]))}
    filled = values_of(schema, defaults) | values_of(schema, {"recipe": submitted})
    changes = differing(filled, values_of(schema, shown))
    fields = with_values({"recipe": schema[WRITTEN]}, changes)["recipe"]
    return _loaded_in(schema.get(FOLDER), fields, overrides)


def values_of(schema: Fields, parameters: Fields) -> dict[Key, Any]:
    """Of each field. A list, or a free-form mapping such as `where`, is one field."""
    values: dict[Key, Any] = {}
    for name, value in _parsed(parameters).items():
        field = schema["properties"].get(name, {})
        if "properties" in field and isinstance(value, dict):
            values |= {(name, *key): inner for key, inner in values_of(field, value).items()}
        else:
            values[name,] = value
    return values


def differing(values: dict[Key, Any], others: dict[Key, Any]) -> dict[Key, Any]:
    return {key: value for key, value in values.items() if value != others.get(key)}


def with_values(parameters: Fields, values: dict[Key, Any]) -> Fields:
    changed = copy.deepcopy(parameters)
    for (*groups, name), value in values.items():
        group = changed
        for outer in groups:
            group[outer] = group.get(outer) or {}
            group = group[outer]
        group[name] = copy.deepcopy(value)
    return changed


def field_at(schema: Fields, key: Key) -> Fields:
    """Empty if the form has none."""
    for name in key:
        schema = schema.get("properties", {}).get(name, {})
    return schema


def _loaded_in(folder: str | None, fields: Fields, overrides: Sequence[str]) -> Recipe:
    """Relative paths never start at the working folder, which a worker deletes after the run."""
    if folder and Path(folder).is_dir():
        with chdir(folder):
            return load_recipe(fields, overrides)
    # With nowhere to start, they are told by the mark that they take from the working folder.
    with TemporaryDirectory(prefix="textmill-") as marked:
        (deep := Path(marked, *["in"] * 16)).mkdir(parents=True)  # so that ../ keeps the mark
        with chdir(deep):
            recipe = load_recipe(fields, overrides)
    if Path(marked).name not in recipe.model_dump_json():
        return recipe
    if folder:
        raise TextmillError(
            f"A relative path in this run's parameters would start at {folder}, which is no "
            "folder on this worker. Give the whole path or URL."
        )
    raise TextmillError(
        "This deployment does not say where a relative path in a run's parameters starts. Give "
        "the whole path, or deploy the recipe again."
    )


def _parsed(value: Any, name: str = "") -> Any:
    """The UI sends a free-form mapping as JSON text, which some servers leave so in a schedule."""
    if isinstance(value, list):
        return [_parsed(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_json_text(value):
        return {
            key: _parsed(inner, key)
            for key, inner in value.items()
            if not _is_json_text(inner) or inner.get("value")
        }
    try:
        return json.loads(value.get("value") or "null")
    except ValueError as error:
        raise TextmillError(f"The form's field {name} is not JSON: {error}.") from None


def _is_json_text(value: Any) -> bool:
    return isinstance(value, dict) and value.get("__prefect_kind") == "json"


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _place(key: str) -> int:
    return _FIRST.index(key) if key in _FIRST else len(_FIRST) + (key in NeuralSettings.unkeyed)


def _plain(schema: Fields, title: str, definitions: Fields | None = None) -> Fields:
    """Keys as titles, and no references, required keys or defaults for the UI to fill in."""
    definitions = dict(schema.get("$defs") or definitions or {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    if len(choices := schema.get("anyOf", ())) == 2 and choices[1] == {"type": "null"}:
        schema = {k: v for k, v in schema.items() if k != "anyOf"} | choices[0]  # empty is unset
    plain = {k: v for k, v in schema.items() if k not in ("$defs", "$ref", "default", "required")}
    plain["title"] = title
    if "properties" in plain:
        plain["properties"] = {
            name: _plain(plain["properties"][name], name, definitions) | {"position": position}
            for position, name in enumerate(sorted(plain["properties"], key=_place))
        }
    elif plain.get("type") == "object":
        # A recipe takes more than its schema says, such as a number or one value for a list.
        plain["additionalProperties"] = True
        plain["description"] = _with_json_examples(plain.get("description", ""))
    if "items" in plain:
        plain["items"] = _plain(plain["items"], title, definitions)
    return plain


def _with_json_examples(description: str) -> str:
    """The UI's editor of a free-form mapping takes JSON, and not a recipe's YAML."""
    return re.sub(r"`(\{.*?\})`", lambda m: f"`{json.dumps(yaml.safe_load(m[1]))}`", description)
