"""Reads fastText's lines, in which any word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator

from ...readers.records import Record
from ..files import LabelledFile

_LABEL = re.compile(r"(?<![^ \t])(__label__([^ \t]+))[ \t]*")
_LEADING_LABEL = re.compile(r"__label__[^,;\s]+ ")  # A table's delimiter must not follow it.
_LEADING_COMMA = re.compile(r"^, ")  # It follows the label in the sets of fastText's authors.


def recognises(file: LabelledFile) -> bool:
    if file.settings.label_format != "classify" or file.is_columnar or file.is_json:
        return False
    lines = [line for line in file.lines if line.strip()]
    if file.is_table or file.settings.columns:
        # In a table, the prefix may just be part of the labels in a column.
        return bool(lines) and all(map(_LEADING_LABEL.match, lines))
    return any(map(_LABEL.search, lines))


def records(file: LabelledFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            text = _LEADING_COMMA.sub("", _LABEL.sub("", line).strip())
            # `relabel` may name a label with its prefix.
            labels = [
                prefixed if prefixed in file.settings.relabel else name
                for prefixed, name in _LABEL.findall(line)
            ]
            yield Record(number, {"text": text, "label": labels})
