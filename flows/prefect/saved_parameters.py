"""Carries parameters that were saved in Prefect's UI over to a new version of the recipe."""

import json
from typing import Any, NamedTuple

from ...schemas.errors import TextmillError
from .form import DEPLOYED, WRITTEN, submitted_recipe
from .form_fields import (
    Fields,
    Key,
    changed_values,
    field_at,
    field_values,
    show_fields,
    shown_parameters,
    with_values,
)


class SavedDefault(NamedTuple):
    """A value that the user saved with a deployment's Edit."""

    key: Key
    value: Any
    override: str = ""  # the entry of `overrides`, if the value was given there

    def __str__(self) -> str:
        name = ".".join(self.key).removeprefix("recipe.")
        return self.override or f"{name}={json.dumps(self.value, ensure_ascii=False)}"


def carry_defaults(old_schema: Fields, saved: Fields, schema: Fields) -> tuple[Fields, list[str]]:
    """Returns the new form's defaults with the saved ones applied, and messages about those.

    Where the recipe has changed the same key, the recipe is the more recent choice and wins. The
    field of a default that is kept is shown in `schema`, so that no default applies unseen.
    """
    if DEPLOYED not in old_schema:
        return shown_parameters(schema, schema[DEPLOYED]), _lost_defaults(old_schema, saved, schema)

    candidates: list[SavedDefault] = []
    messages: list[str] = []
    for default in _saved_defaults(old_schema, saved):
        dropped = f"the saved default {default} is dropped"
        if not _is_in_form(schema, default):
            messages.append(f"{dropped}, as the recipe has no such part.")
        elif _written_value(old_schema, default.key) != _written_value(schema, default.key):
            messages.append(f"{dropped}, as the recipe changed that key.")
        else:
            candidates.append(default)

    kept = candidates
    if _error_with(schema, candidates):  # they are first tried together, as one may need another
        kept = []
        for default in candidates:
            if error := _error_with(schema, [*kept, default]):
                messages.append(
                    f"the saved default {default} is dropped, as it does not fit. {error}"
                )
            else:
                kept.append(default)
    if kept:
        messages.append(f"the defaults saved in the UI still hold: {', '.join(map(str, kept))}.")
    show_fields(schema, [default.key for default in kept if not default.override])
    return shown_parameters(schema, _defaults_with(schema, kept)), messages


def carry_parameters(
    old_schema: Fields, old_defaults: Fields, schema: Fields, parameters: Fields
) -> Fields:
    """Cuts the parameters of a schedule or a waiting run down to the keys that the user changed.

    The UI stores a copy of the whole form with them, which would undo any change to the recipe.
    """
    recipe = parameters.get("recipe")
    if WRITTEN not in old_schema or not isinstance(recipe, dict):
        return parameters
    values = field_values(old_schema, {"recipe": recipe})
    is_whole_form = recipe.keys() >= old_defaults.get("recipe", {}).keys()
    if is_whole_form:
        values = changed_values(values, field_values(old_schema, old_defaults))
    in_form = {key: value for key, value in values.items() if field_at(schema, key[:-1])}
    return with_values(parameters | {"recipe": {}}, in_form)


def _lost_defaults(old_schema: Fields, saved: Fields, schema: Fields) -> list[str]:
    """An older textmill's deployment does not record which of its defaults the user saved."""
    if WRITTEN not in old_schema:
        return []
    changes = changed_values(
        field_values(old_schema, saved), field_values(schema, schema[DEPLOYED])
    )
    lost = [
        str(SavedDefault(key, value))
        for key, value in changes.items()
        if _written_value(old_schema, key) == _written_value(schema, key)
    ]
    if not lost:
        return []
    return [f"these defaults are dropped. Save any that were yours again: {', '.join(lost)}."]


def _saved_defaults(schema: Fields, saved: Fields) -> list[SavedDefault]:
    changes = changed_values(field_values(schema, saved), field_values(schema, schema[DEPLOYED]))
    overrides = changes.pop(("overrides",), None) or []
    # The UI saves a switch such as `force` even if it was turned on and off again.
    defaults = [SavedDefault(key, value) for key, value in changes.items() if len(key) > 1 or value]
    for override in overrides:
        name, _, text = override.partition("=")
        defaults.append(SavedDefault(("recipe", *name.split(".")), text, override))
    return defaults


def _is_in_form(schema: Fields, default: SavedDefault) -> bool:
    if default.override:  # it may name a key that the form lacks, so loading the recipe decides
        return True
    choices = field_at(schema, default.key).get("enum", [default.value])
    return bool(field_at(schema, default.key[:-1])) and default.value in choices


def _written_value(schema: Fields, key: Key) -> object:
    """Returns None where the recipe does not set the key."""
    value: object = {"recipe": schema[WRITTEN]}
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _defaults_with(schema: Fields, saved: list[SavedDefault]) -> Fields:
    values = {default.key: default.value for default in saved if not default.override}
    if overrides := [default.override for default in saved if default.override]:
        values["overrides",] = overrides
    return with_values(schema[DEPLOYED], values)


def _error_with(schema: Fields, saved: list[SavedDefault]) -> str | None:
    """Returns the reason why a run with these defaults would be refused, if there is one."""
    defaults = _defaults_with(schema, saved)
    try:
        submitted_recipe(schema, defaults, {}, defaults.get("overrides", ()))
    except TextmillError as error:
        return str(error)
    return None
