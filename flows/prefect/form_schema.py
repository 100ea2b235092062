"""Adapts a recipe's JSON Schema to the form that Prefect's UI draws from it."""

import json
import re

import yaml

from ...schemas.config.recipe import Recipe
from ...schemas.methods.neural import NeuralSettings
from .form_fields import Fields

# The keys that are most often changed come first, each within its group.
_FIRST_KEYS = ["workspace", "models", "corpus", "sources", "path", "method", "size", "steps", "dim"]
# The UI would fill in defaults and insist on required keys, and the form has no references.
_DROPPED_KEYWORDS = ("$defs", "$ref", "default", "required")


def recipe_schema(recipe: Recipe) -> Fields:
    """Each of the recipe's models and tasks gets a group with the keys of its method or kind."""
    schema = _adapt(Recipe.model_json_schema(), "recipe")
    for section, members in (("models", recipe.models), ("tasks", recipe.tasks)):
        schema["properties"][section] = {
            "title": section,
            "description": Recipe.model_fields[section].description,
            "type": "object",
            "position": schema["properties"][section]["position"],
            "properties": {
                name: _adapt(settings.model_json_schema(), name)
                for name, settings in members.items()
            },
        }
    return schema


def _adapt(schema: Fields, title: str, definitions: Fields | None = None) -> Fields:
    """Inlines references, orders the fields, and titles each with its key in the recipe."""
    definitions = dict(schema.get("$defs") or definitions or {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    schema = _without_null_choice(schema)
    field = {key: value for key, value in schema.items() if key not in _DROPPED_KEYWORDS}
    field["title"] = title
    if "properties" in field:
        field["properties"] = {
            name: _adapt(schema["properties"][name], name, definitions) | {"position": position}
            for position, name in enumerate(sorted(schema["properties"], key=_rank))
        }
    elif field.get("type") == "object":
        # A recipe accepts more than its schema says, such as a number, or one value for a list.
        field["additionalProperties"] = True
        field["description"] = _with_json_examples(field.get("description", ""))
    if "items" in field:
        field["items"] = _adapt(field["items"], title, definitions)
    return field


def _without_null_choice(schema: Fields) -> Fields:
    """An optional key needs no choice of type, since an empty field leaves it unset."""
    choices = schema.get("anyOf", ())
    if len(choices) == 2 and choices[1] == {"type": "null"}:
        return {key: value for key, value in schema.items() if key != "anyOf"} | choices[0]
    return schema


def _rank(key: str) -> int:
    """Keys that do not affect the model, such as `log_every`, come last."""
    if key in _FIRST_KEYS:
        return _FIRST_KEYS.index(key)
    return len(_FIRST_KEYS) + (1 if key in NeuralSettings.unkeyed else 0)


def _with_json_examples(description: str) -> str:
    """The UI's editor for a free-form mapping takes JSON, and not a recipe's YAML."""

    def as_json(example: re.Match[str]) -> str:
        return f"`{json.dumps(yaml.safe_load(example[1]))}`"

    return re.sub(r"`(\{.*?\})`", as_json, description)
