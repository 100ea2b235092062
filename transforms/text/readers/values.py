"""Looks up fields in a parsed record, which may be nested, and converts their values to text."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

MAX_FIELD_DEPTH = 8
MISSING = object()  # This stands for a field that a record lacks, whereas None is a null value.

_SENTENCE = re.compile(" |.[。，！？]")


def fold(name: str) -> str:
    """The form in which names are compared: without letter case or surrounding white space."""
    return name.strip().casefold()


def get_field(record: object, name: str, depth: int = 0) -> Any:
    """The field's value, or MISSING. A dot in the name goes into an object, or each item of a list.

    Letter case matters only where two keys differ in nothing else.
    """
    if isinstance(record, dict):
        if name in record:
            return record[name]
        keys = {fold(str(key)): key for key in record}
        if fold(name) in keys:
            return record[keys[fold(name)]]
        dot = name.find(".")
        while dot >= 0:  # A key may itself contain dots.
            parent = name[:dot]
            if fold(parent) in keys:
                key = parent if parent in record else keys[fold(parent)]
                return get_field(record[key], name[dot + 1 :])
            dot = name.find(".", dot + 1)
    elif isinstance(record, list) and depth < MAX_FIELD_DEPTH:
        values = (get_field(item, name, depth + 1) for item in record)
        present = [value for value in values if value is not MISSING]
        return present if present or not record else MISSING
    return None if record is None else MISSING


def value_at(record: object, name: str) -> Any:
    """Like `get_field`, but a missing field is None."""
    value = get_field(record, name)
    return None if value is MISSING else value


def leaves(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Yields the dotted name and the value of every field that has no fields of its own."""
    can_descend = depth < MAX_FIELD_DEPTH
    if can_descend and isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{name}.{key}" if name else str(key), depth + 1)
    elif can_descend and isinstance(value, list) and value and isinstance(value[0], dict):
        for inner in value:
            yield from leaves(inner, name, depth + 1)
    elif name:
        yield name, value


def field_names(records: Sequence[object]) -> list[str]:
    return list(dict.fromkeys(name for record in records for name, _ in leaves(record)))


def is_null(value: object) -> bool:
    """NaN counts too, since pandas writes it for a missing value."""
    return value is None or value != value


def text_of(value: object, name: str, depth: int = 0) -> str:
    """Converts a field to a document's text, or raises a ValueError that mentions its `name`.

    Tokens are joined by spaces. Sentences, and lists of tokens, go on lines of their own.
    """
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"{name} is not UTF-8 text. Check corpus.text_field.") from None
    if isinstance(value, str):
        if "\r" in value:
            value = value.replace("\r\n", "\n").replace("\r", "\n")
        return "" if value.isspace() else value
    if value is MISSING or is_null(value):
        return ""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, dict) and depth and "type" in value:  # This is a part of a chat message.
        return text_of(value.get("text"), name, depth + 1)
    if isinstance(value, list) and depth < MAX_FIELD_DEPTH and not _has_numbers(value):
        texts = [text for item in value if (text := text_of(item, name, depth + 1))]
        sentence_count = sum(bool(_SENTENCE.search(text.strip())) for text in texts)
        are_tokens = 2 * sentence_count < len(texts) and not isinstance(value[0], list)
        separator = " " if are_tokens else "\n"
        return separator.join(texts)
    raise ValueError(f"{name} is neither text nor a list of texts. Check corpus.text_field.")


def texts_among(values: Sequence[object]) -> list[str]:
    """The text of each value that has any. Numbers and objects are skipped."""
    texts = []
    for value in values:
        try:
            if isinstance(value, str | bytes | list) and not _has_numbers(value):
                texts.append(text_of(value, ""))
        except ValueError:
            continue
    return [text for text in texts if text]


def _has_numbers(value: object) -> bool:
    while isinstance(value, list) and value:
        value = value[0]
    return isinstance(value, int | float)


def stringify(value: object) -> str:
    """Converts an id, a label or a filter's value to a string, such that 3.0 and 3 are the same."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is MISSING:
        return "null"
    if isinstance(value, dict | list | bool | None):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
