"""Reads and sets the fields of a form, whose parameters nest as the recipe's keys do.

Most fields are hidden, to keep the form short. A group lists those under `patternProperties`, where
Prefect's UI does not draw them and its server still validates them. So a run that is started from
the command line or the API can set any key, and a misspelled key is still refused.
"""

import copy
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...schemas.errors import TextmillError

Fields = dict[str, Any]  # a JSON object: a schema, or the parameters that it describes
Key = tuple[str, ...]  # the path of one field, such as ("recipe", "corpus", "where")


HIDDEN = "patternProperties"


def pattern_for(name: str) -> str:
    return f"^{re.escape(name)}$"


def field_at(schema: Fields, key: Key) -> Fields:
    """Returns the schema of a shown or hidden field, which is empty if there is no such field."""
    for name in key:
        shown = schema.get("properties", {}).get(name)
        schema = shown or schema.get(HIDDEN, {}).get(pattern_for(name), {})
    return schema


def keys_in(value: Any) -> Iterator[Key]:
    """Yields the key of every value, at any depth. The items of a list share its key."""
    if isinstance(value, dict):
        for name, inner in value.items():
            yield (name,)
            yield from ((name, *key) for key in keys_in(inner))
    elif isinstance(value, list):
        for item in value:
            yield from keys_in(item)


def show_fields(schema: Fields, keys: Iterable[Key]) -> None:
    """Shows these fields, with the groups around them. A key that is not a field is ignored."""
    for key in keys:
        _show_field(schema, key)


def _show_field(group: Fields, key: Key) -> bool:
    """Returns whether the key is a field. A group is not one, so it is never shown empty."""
    name = key[0]
    field = field_at(group, (name,))
    if not field:
        return False
    if len(key) > 1:
        is_field = _show_field(field.get("items", field), key[1:])
    else:
        is_field = "properties" not in field
    if is_field and name not in group["properties"]:
        group["properties"][name] = group[HIDDEN].pop(pattern_for(name))
    return is_field


def shown_parameters(schema: Fields, parameters: Fields) -> Fields:
    """Leaves out the values of hidden fields."""
    shown = {}
    for name, value in parameters.items():
        if field := schema["properties"].get(name):
            is_group = "properties" in field and isinstance(value, dict)
            shown[name] = shown_parameters(field, value) if is_group else copy.deepcopy(value)
    return shown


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
