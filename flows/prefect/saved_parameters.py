"""Carries parameters that were saved in Prefect's UI over to a new version of the recipe."""

import json
from typing import Any, NamedTuple

from ...schemas.errors import TextmillError
from .form import (
    SHOWN,
    WRITTEN,
    Fields,
    Key,
    differing,
    field_at,
    submitted_recipe,
    values_of,
    with_values,
)


class Edit(NamedTuple):
    """A default that was saved with a deployment's Edit."""

    key: Key
    value: Any
    override: str = ""  # the entry of `overrides`, if it is one

    def __str__(self) -> str:
        name = ".".join(self.key).removeprefix("recipe.")
        return self.override or f"{name}={json.dumps(self.value, ensure_ascii=False)}"


def carried_defaults(old_schema: Fields, saved: Fields, schema: Fields) -> tuple[Fields, list[str]]:
    """The new form's defaults with the saved ones laid over them, and what became of those.

    Where the recipe has changed the very key, it is the later word and wins.
    """
    if SHOWN not in old_schema:
        return schema[SHOWN], _lost_defaults(old_schema, saved, schema)
    wanted, remarks = [], []
    for edit in _edits(old_schema, saved):
        if not _has_a_place(schema, edit):
            remarks.append(f"the saved default {edit} is dropped, as the recipe has no such part.")
        elif _written(old_schema, edit.key) != _written(schema, edit.key):
            remarks.append(f"the saved default {edit} is dropped, as the recipe changed that key.")
        else:
            wanted.append(edit)
    kept = wanted
    if _fault_of(schema, wanted):  # all are tried together first, since one may need another
        kept = []
        for edit in wanted:
            if fault := _fault_of(schema, [*kept, edit]):
                remarks.append(f"the saved default {edit} is dropped, as it does not fit. {fault}")
            else:
                kept.append(edit)
    if kept:
        remarks.append(f"the defaults saved in the UI still hold: {', '.join(map(str, kept))}.")
    return _defaults_with(schema, kept), remarks


def carried_parameters(
    old_schema: Fields, old_defaults: Fields, schema: Fields, parameters: Fields
) -> Fields:
    """A schedule's or a waiting run's, with only the recipe's keys that it means to set.

    The UI stores a copy of the whole form with them, which would undo any change of the recipe.
    """
    if WRITTEN not in old_schema or not isinstance(recipe := parameters.get("recipe"), dict):
        return parameters
    values = values_of(old_schema, {"recipe": recipe})
    is_a_copy = recipe.keys() >= old_defaults.get("recipe", {}).keys()
    if is_a_copy:
        values = differing(values, values_of(old_schema, old_defaults))
    placed = {key: value for key, value in values.items() if field_at(schema, key[:-1])}
    return with_values(parameters | {"recipe": {}}, placed)


def _lost_defaults(old_schema: Fields, saved: Fields, schema: Fields) -> list[str]:
    """Of a deployment by an older textmill, whose own defaults cannot be told from saved ones."""
    if WRITTEN not in old_schema:
        return []
    changes = differing(values_of(old_schema, saved), values_of(schema, schema[SHOWN]))
    lost = [
        str(Edit(key, value))
        for key, value in changes.items()
        if _written(old_schema, key) == _written(schema, key)
    ]
    if not lost:
        return []
    return [f"these defaults are dropped. Save any that were yours again: {', '.join(lost)}."]


def _edits(schema: Fields, saved: Fields) -> list[Edit]:
    changes = differing(values_of(schema, saved), values_of(schema, schema[SHOWN]))
    overrides = changes.pop(("overrides",), None) or []
    # The UI saves a switch that was turned on and off again.
    edits = [Edit(key, value) for key, value in changes.items() if len(key) > 1 or value]
    for override in overrides:
        key, _, text = override.partition("=")
        edits.append(Edit(("recipe", *key.split(".")), text, override))
    return edits


def _has_a_place(schema: Fields, edit: Edit) -> bool:
    if edit.override:  # it may name what the form lacks, and is judged by whether it fits
        return True
    choices = field_at(schema, edit.key).get("enum", [edit.value])
    return bool(field_at(schema, edit.key[:-1])) and edit.value in choices


def _written(schema: Fields, key: Key) -> Any:
    """None where the recipe does not set it."""
    value: Any = {"recipe": schema[WRITTEN]}
    for name in key:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _defaults_with(schema: Fields, edits: list[Edit]) -> Fields:
    values = {edit.key: edit.value for edit in edits if not edit.override}
    if overrides := [edit.override for edit in edits if edit.override]:
        values["overrides",] = overrides
    return with_values(schema[SHOWN], values)


def _fault_of(schema: Fields, edits: list[Edit]) -> str:
    """Why a run with these defaults would be refused, or nothing."""
    defaults = _defaults_with(schema, edits)
    try:
        submitted_recipe(schema, defaults, {}, defaults.get("overrides", ()))
    except TextmillError as error:
        return str(error)
    return ""
