"""Reads and sets the fields of a form, whose parameters nest as the recipe's keys do."""

import copy
import json
from typing import Any

from ...schemas.errors import TextmillError

Fields = dict[str, Any]  # a JSON object: a schema, or the parameters that it describes
Key = tuple[str, ...]  # the path of one field, such as ("recipe", "corpus", "where")


def field_at(schema: Fields, key: Key) -> Fields:
    """Returns the field's schema, which is empty if the form has no such field."""
    for name in key:
        schema = schema.get("properties", {}).get(name, {})
    return schema


def field_values(schema: Fields, parameters: Fields) -> dict[Key, Any]:
    """Flattens the parameters. A list, or a free-form mapping such as `where`, is one field."""
    values: dict[Key, Any] = {}
    for name, value in _decode_json_fields(parameters).items():
        field = field_at(schema, (name,))
        if "properties" in field and isinstance(value, dict):
            values |= {(name, *key): inner for key, inner in field_values(field, value).items()}
        else:
            values[name,] = value
    return values


def changed_values(values: dict[Key, Any], original: dict[Key, Any]) -> dict[Key, Any]:
    return {key: value for key, value in values.items() if value != original.get(key)}


def with_values(parameters: Fields, values: dict[Key, Any]) -> Fields:
    changed = copy.deepcopy(parameters)
    for (*parents, name), value in values.items():
        group = changed
        for parent in parents:
            group[parent] = group.get(parent) or {}
            group = group[parent]
        group[name] = copy.deepcopy(value)
    return changed


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value


def _decode_json_fields(value: Any, name: str = "") -> Any:
    """The UI sends a free-form mapping as JSON text, which some servers store as it is."""
    if isinstance(value, list):
        return [_decode_json_fields(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_json_text(value):
        return {
            key: _decode_json_fields(inner, key)
            for key, inner in value.items()
            if not _is_json_text(inner) or inner.get("value")  # an empty editor changes nothing
        }
    try:
        return json.loads(value.get("value") or "null")
    except ValueError as error:
        raise TextmillError(f"The form's field {name} is not JSON: {error}.") from None


def _is_json_text(value: object) -> bool:
    return isinstance(value, dict) and value.get("__prefect_kind") == "json"
