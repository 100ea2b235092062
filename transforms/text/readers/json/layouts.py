"""Detects how a JSON file holds its records, from the start of the file alone."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import orjson

from .....schemas.config.corpus import ReadOptions
from ..decoding import UnreadableError
from ..encodings import is_text
from ..fields import USUAL_TEXT_FIELDS
from ..values import fold

Layout = Literal[
    "lines",  # Each line is a record.
    "values",  # Records follow each other, and may span lines.
    "array",  # The file is an array of records.
    "wrapped",  # The records are in a list within an object, and we found that list.
    "named",  # The records are in a list within an object, and `corpus.records` names it.
    "pages",  # Objects follow each other, and each has the list that `corpus.records` names.
    "keyed",  # The file is a table as pandas writes it with orient="columns" or "index".
    "split",  # The file is a table as pandas writes it with orient="split".
]
# This maps an object's keys to the offsets at which their values start.
Members = dict[str, int]

MAX_LIST_DEPTH = 3  # A list of records is looked for this deep within an object.
_LIST_OF_RECORDS = re.compile(rb'\[\s*(?:\{|"[^"]* [^"]* )')
_LONG_TEXT = re.compile(rb'"(?:[^"\\]|\\.){300}')
_SPLIT_TABLE = re.compile(rb'\{\s*"columns"\s*:\s*\[(?s:.*?)"data"\s*:\s*\[\s*\[')


class InvalidJson(ValueError):
    line_offset = 0  # The error is this many lines below the start of the record.


def parse_json(source: bytes) -> Any:
    try:
        return orjson.loads(source)
    except orjson.JSONDecodeError as error:
        # Python also writes NaN and halves of surrogate pairs, and people leave tabs in strings.
        with suppress(ValueError, RecursionError):
            if is_text(source):
                return json.loads(source, strict=False)
        invalid = InvalidJson(
            f"not valid JSON at column {error.colno} ({error.msg}). Mend the record."
        )
        invalid.line_offset = error.lineno - 1
        raise invalid from None


def find_values(data: bytes, start: int = 0) -> tuple[list[list[int]], int]:
    """Imports the scanner only when it is needed, so that JSON lines are read without numba."""
    from .scanner import scan_values

    return scan_values(data, start)


def starts_with_a_record(head: bytes) -> bool:
    line = head.lstrip().partition(b"\n")[0]
    is_one_long_line = len(line) == len(head) and len(line) > 1 << 16
    return line.startswith(b"{") and (is_one_long_line or _is_json(line))


def detect_layout(
    head: bytes, is_whole: bool, reading: ReadOptions, notes: list[str]
) -> tuple[Layout, int] | None:
    """The layout and the offset of its first record, or None if more of the file is needed."""
    start = len(head) - len(head.lstrip())
    if not reading.records and _looks_like_json_lines(head[start:]):
        return "lines", 0
    if head.startswith(b"[", start):
        return "array", start + 1
    if not head.startswith(b"{", start):
        return "lines", 0
    if reading.records:
        return _detect_named_list(head, start, is_whole, reading.records)
    return _detect_object_layout(head, start, is_whole, reading, notes)


def trailing_error(layout: Layout, tail: bytes) -> str | None:
    """Says what is wrong with the `tail` that follows a file's last whole record, if anything."""
    is_list = layout in ("array", "wrapped", "named")
    ends_properly = tail.startswith(b"]") if is_list else not tail.strip()
    if not ends_properly:
        return "the JSON is cut off, or a bracket from here on is not matched. Mend the file."
    if layout == "array" and tail[1:].strip():
        return "more follows the end of the array. Put each array in a file of its own."
    if layout == "wrapped" and _LIST_OF_RECORDS.search(tail):
        return "another list of records follows. Set corpus.records to the one that is meant."
    if is_list and _has_another_value(tail):
        return "another object follows the one with the records. Put each in a file of its own."
    return None


def _looks_like_json_lines(head: bytes) -> bool:
    lines = [line for line in head.split(b"\n", 10)[:10] if line.strip()]
    if len(lines) < 2:
        return False
    first, *others = lines
    if _is_json(first):
        return True
    # The first record may be broken, but a lone brace or a bracket starts a longer value.
    if first.startswith(b"[") or len(first) == 1:
        return False
    return any(line.startswith(b"{") and _is_json(line) for line in others)


def _detect_named_list(
    head: bytes, start: int, is_whole: bool, name: str
) -> tuple[Layout, int] | None:
    """Finds the list that `corpus.records` names, in a file that starts with an object."""
    values, _ = find_values(head, start)
    if len(values) > 1:
        return "pages", start
    lists = dict(_find_lists(head, dict(_find_members(head, start))))
    if name in lists:
        return "named", lists[name] + 1
    if not is_whole and not values:
        return None
    raise _unknown_list_error(_record_lists(head, lists))


def _detect_object_layout(
    head: bytes, start: int, is_whole: bool, reading: ReadOptions, notes: list[str]
) -> tuple[Layout, int] | None:
    """The file starts with an object, which may be a record, a table or a wrapper of records."""
    values, _ = find_values(head, start)
    members = dict(_find_members(head, start))
    has_text = _has_text_member(head, members, reading)
    if _SPLIT_TABLE.match(head, start) and "data" in members:
        return ("split", start) if is_whole else None
    is_only_value = is_whole and len(values) == 1
    if is_only_value and (len(members) > 1 or not has_text) and _is_keyed_table(head, members):
        return "keyed", start
    if len(values) > 1 or has_text:
        return "values", start

    lists = dict(_find_lists(head, members))
    record_lists = _record_lists(head, lists)
    if not record_lists:
        return ("values", start) if is_whole or values else None
    if prose := [name for name, offset in members.items() if _LONG_TEXT.match(head, offset)]:
        raise UnreadableError(
            f"it is not clear where the text is. Set corpus.text_field: {', '.join(prose)}; or "
            f"corpus.records: {', '.join(record_lists)}."
        )
    if len(record_lists) > 1:
        raise _unknown_list_error(record_lists)
    notes.append(f"The records are in the list {record_lists[0]!r} (corpus.records).")
    return "wrapped", lists[record_lists[0]] + 1


def _unknown_list_error(record_lists: list[str]) -> UnreadableError:
    names = ", ".join(record_lists) or "none"
    return UnreadableError(f"set corpus.records to the list of records. This file has: {names}.")


def _has_text_member(head: bytes, members: Members, reading: ReadOptions) -> bool:
    """A member counts if `corpus.text_field` names it, or if it is a string with a usual name."""
    if reading.text_field:
        roots = {fold(name).partition(".")[0] for name in reading.text_field}
        return any(fold(name) in roots for name in members)
    return any(
        fold(name) in USUAL_TEXT_FIELDS and head.startswith(b'"', offset)
        for name, offset in members.items()
    )


def _has_another_value(tail: bytes) -> bool:
    """Looks behind the brackets that close a list and the objects around it."""
    spans = []
    stop = 0
    for _ in range(MAX_LIST_DEPTH + 1):
        if tail.startswith((b"]", b"}"), stop):
            spans, stop = find_values(tail, stop + 1)
    return bool(spans) and stop == len(tail)


def _find_members(head: bytes, start: int) -> Iterator[tuple[str, int]]:
    """Yields an object's keys, and where each value starts. The last value may be unfinished."""
    spans, stop = find_values(head, start + 1)
    value_starts = [value_start for value_start, _ in spans[1::2]] + [stop]
    for (key_start, key_end), value_start in zip(spans[::2], value_starts, strict=False):
        yield head[key_start + 1 : key_end - 1].decode(errors="replace"), value_start


def _is_keyed_table(head: bytes, members: Members) -> bool:
    """All members must be objects. The first two share their keys, or a lone one has numbers."""
    if not members or not all(head.startswith(b"{", offset) for offset in members.values()):
        return False
    offsets = islice(members.values(), 2)
    keys = [[name for name, _ in _find_members(head, offset)] for offset in offsets]
    if len(keys) == 1:
        return all(map(str.isdigit, keys[0]))
    return keys[0] == keys[1]


def _find_lists(head: bytes, members: Members, depth: int = 1) -> Iterator[tuple[str, int]]:
    """Yields the dotted name and the offset of each list within an object."""
    for name, offset in islice(members.items(), 100):
        if head.startswith(b"[", offset):
            yield name, offset
        elif head.startswith(b"{", offset) and depth < MAX_LIST_DEPTH:
            inner_members = dict(_find_members(head, offset))
            for inner_name, inner_offset in _find_lists(head, inner_members, depth + 1):
                yield f"{name}.{inner_name}", inner_offset


def _record_lists(head: bytes, lists: Members) -> list[str]:
    return [name for name, offset in lists.items() if _LIST_OF_RECORDS.match(head, offset)]


def _is_json(line: bytes) -> bool:
    try:
        parse_json(line)
    except ValueError:
        return False
    return True
