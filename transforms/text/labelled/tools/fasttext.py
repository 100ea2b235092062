"""fastText's lines, where any word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator

from ...readers import suffix_of
from ..files import LabelledFile, Record

_LABEL = re.compile(r"(?<![^ \t])__label__([^ \t]+)[ \t]*")
_COMMA = re.compile(r"^, ")  # after the label, in the sets that fastText's authors prepared


def recognises(file: LabelledFile) -> bool:
    """In a table, the prefix may just be part of a column's labels."""
    if file.how.kind != "classify" or file.how.columns or file.is_columnar or file.is_json:
        return False
    lines = [line for line in file.lines if line.strip()]
    if not file.is_table:
        return any(map(_LABEL.search, lines))
    has_spaces = suffix_of(file.path) != ".csv" or all(map(re.compile(r"[^,;]+\s").match, lines))
    return has_spaces and bool(lines) and all(map(_LABEL.match, lines))


def records(file: LabelledFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            text = _COMMA.sub("", _LABEL.sub("", line).strip())
            yield Record(number, {"text": text, "label": _LABEL.findall(line)})
