"""Adapts a recipe's JSON Schema to the form that Prefect's UI draws from it."""

import json
import re

import yaml

from ...schemas.config.loading import recipe_fields
from ...schemas.config.recipe import Recipe
from ...schemas.config.settings import ModelSettings
from ...schemas.methods.neural import NeuralSettings
from .form_fields import HIDDEN, Fields, field_at, keys_in, pattern_for, show_fields

# The keys of models and tasks that are shown even where the recipe does not set them.
_COMMON_KEYS = ("size", "steps", "epochs", "dim", "batch", "rate")
# The keys that are most often changed come first, each within its group.
_FIRST_KEYS = ["workspace", "models", "corpus", "sources", "path", "method", "kind", *_COMMON_KEYS]
# The UI would fill in defaults and insist on required keys, and the form has no references.
_DROPPED_KEYWORDS = ("$defs", "$ref", "default", "required")


def recipe_schema(recipe: Recipe) -> Fields:
    """Shows the keys that the recipe sets, and the few that are most often changed."""
    schema = _adapt(Recipe.model_json_schema(), "recipe")
    schema["description"] = (
        "These are the keys that the recipe sets, and a few that are often changed. Set any other "
        "key under `overrides`, below."
    )
    shown = [("seed",), *keys_in(recipe_fields(recipe))]
    sections = [("models", "method", recipe.models), ("tasks", "kind", recipe.tasks)]
    for section, selector, members in sections:
        schema[HIDDEN][pattern_for(section)] = {
            "title": section,
            "description": Recipe.model_fields[section].description,
            "type": "object",
            "position": field_at(schema, (section,))["position"],
            "properties": {
                name: _member_schema(section, name, selector, settings)
                for name, settings in members.items()
            },
        }
        shown += [(section, name, key) for name in members for key in _COMMON_KEYS]
    show_fields(schema, shown)
    return schema


def _member_schema(section: str, name: str, selector: str, settings: ModelSettings) -> Fields:
    """Returns the group of a model or task. Its `selector`, the method or kind, is fixed."""
    schema = _adapt(settings.model_json_schema(), name)
    selected = getattr(settings, selector)
    field = field_at(schema, (selector,))
    field.pop("const", None)  # the UI would draw a text box that refuses any other text
    field["enum"] = [selected]
    field["description"] = (
        f"This is fixed, since the other fields are the keys of {selected}. To use another "
        f"{selector}, change it in the recipe, or add `{section}.{name}={{{selector}: OTHER}}` "
        "under `overrides`, which replaces this whole group."
    )
    return schema


def _adapt(schema: Fields, title: str, definitions: Fields | None = None) -> Fields:
    """Inlines references, titles each field with its key, and hides all but the required ones."""
    definitions = dict(schema.get("$defs") or definitions or {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    schema = _without_null_choice(schema)
    field = {key: value for key, value in schema.items() if key not in _DROPPED_KEYWORDS}
    field["title"] = title
    if "properties" in field:
        field["properties"] = {}
        field[HIDDEN] = {}
        for position, name in enumerate(sorted(schema["properties"], key=_rank)):
            inner = _adapt(schema["properties"][name], name, definitions) | {"position": position}
            field[HIDDEN][pattern_for(name)] = inner
        for name in schema.get("required", ()):
            show_fields(field, [(name,)])
            # A list entry's defining key, such as a step's name, may rely on the entry's text.
            field_at(field, (name,)).setdefault("description", field.get("description", ""))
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
    return len(_FIRST_KEYS) + (1 if key in NeuralSettings.unhashed_keys else 0)


def _with_json_examples(description: str) -> str:
    """The UI's editor for a free-form mapping takes JSON, and not a recipe's YAML."""

    def as_json(example: re.Match[str]) -> str:
        return f"`{json.dumps(yaml.safe_load(example[1]))}`"

    return re.sub(r"`(\{.*?\})`", as_json, description)
