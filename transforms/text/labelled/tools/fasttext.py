"""fastText's lines, where any word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator

from ..files import LabelledFile, Record

_LABEL = re.compile(r"(?<![^ \t])(__label__([^ \t]+))[ \t]*")
_AT_THE_START = re.compile(r"__label__[^,;\s]+ ")  # and no delimiter of a table after it
_COMMA = re.compile(r"^, ")  # after the label, in the sets that fastText's authors prepared


def recognises(file: LabelledFile) -> bool:
    """In a table, the prefix may just be part of a column's labels."""
    if file.settings.label_format != "classify" or file.is_columnar or file.is_json:
        return False
    lines = [line for line in file.lines if line.strip()]
    if file.is_table or file.settings.columns:
        return bool(lines) and all(map(_AT_THE_START.match, lines))
    return any(map(_LABEL.search, lines))


def records(file: LabelledFile) -> Iterator[Record]:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            text = _COMMA.sub("", _LABEL.sub("", line).strip())
            found = _LABEL.findall(line)  # `relabel` may name one with its prefix
            labels = [whole if whole in file.settings.relabel else name for whole, name in found]
            yield Record(number, {"text": text, "label": labels})
