"""A recipe as a form in Prefect's UI, and the recipe that a filled form stands for.

The form shows every key with its value. Only those that were changed are laid over the recipe as
it was written, so a default that depends on another key, as `steps` does on `size`, follows it.
"""

import json
from typing import Any

from ..schemas.errors import TextmillError
from ..schemas.loading import load_recipe, recipe_fields, resolved_fields
from ..schemas.neural import Neural
from ..schemas.recipe import Recipe
from .graph import Graph
from .stages import STAGES

Fields = dict[str, Any]
WRITTEN = "x-textmill-recipe"  # the form's schema carries the recipe as it was written

# The keys that are most often changed come first, each within its own group.
_FIRST = ["workspace", "models", "corpus", "sources", "path", "method", "size", "steps", "dim"]
_OVERRIDES = {
    "title": "overrides",
    "description": "Further settings as KEY=VALUE, such as models.encoder.steps=5000.",
    "type": "array",
    "items": {"type": "string"},
}


def form_of(recipe: Recipe, one_stage: bool, rebuilds: bool = False) -> tuple[Fields, Fields]:
    """A deployment's parameter schema, and its parameters."""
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
        nodes = Graph(recipe, "documents" if recipe.has_data else None).nodes
        names = list(dict.fromkeys([*STAGES, *(name for node in nodes for name in node.names)]))
        about = "The stage or model to build, after whatever stale it needs."
        stage = {"title": "stage", "description": about, "type": "string", "enum": names}
        properties, values = {"stage": stage} | properties, values | {"stage": names[0]}
    if rebuilds:
        about = "Derive new ids where a refresh has kept them."
        properties["rebuild"] = {"title": "rebuild", "description": about, "type": "boolean"}
    placed = {name: field | {"position": n} for n, (name, field) in enumerate(properties.items())}
    return {"type": "object", "properties": placed, WRITTEN: recipe_fields(recipe)}, values


def submitted_recipe(schema: Fields, defaults: Fields, submitted: Fields) -> Fields:
    """What is left out keeps the deployment's value."""
    if WRITTEN not in schema:
        return submitted
    shown, stored = resolved_fields(load_recipe(schema[WRITTEN])), defaults.get("recipe")
    filled = _over(_typed(stored) if isinstance(stored, dict) else {}, _typed(submitted))
    return _over(schema[WRITTEN], _changes(shown, filled))


def _typed(fields: Fields) -> Fields:
    """The UI sends a free-form mapping as JSON text, which the server leaves so in a schedule."""
    typed = {}
    for key, value in fields.items():
        if not isinstance(value, dict):
            typed[key] = value
        elif value.get("__prefect_kind") != "json":
            typed[key] = _typed(value)
        elif text := value.get("value"):
            try:
                typed[key] = json.loads(text)
            except ValueError as error:
                raise TextmillError(f"The form's field {key} is not JSON: {error}.") from None
    return typed


def _over(base: Fields, top: Fields) -> Fields:
    nested = [k for k in top if isinstance(top[k], dict) and isinstance(base.get(k), dict)]
    return base | top | {key: _over(base[key], top[key]) for key in nested}


def _changes(shown: Fields, filled: Fields) -> Fields:
    changes = {}
    for key, value in filled.items():
        if key not in shown or value != shown[key]:
            nested = isinstance(value, dict) and isinstance(shown.get(key), dict)
            changes[key] = _changes(shown[key], value) if nested else value
    return changes


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _place(key: str) -> int:
    return _FIRST.index(key) if key in _FIRST else len(_FIRST) + (key in Neural.unkeyed)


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
    if "items" in plain:
        plain["items"] = _plain(plain["items"], title, definitions)
    return plain
