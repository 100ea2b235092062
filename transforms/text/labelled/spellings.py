"""Finds labels that are one label, spelled in several ways."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from ....schemas.errors import TextmillError

GROUPS_SHOWN = 5
# Marks such as + - # $ * and ' tell real labels apart: C++, A-, PRP$.
_TRAILING = ' .,;:!?"\u201c\u201d\u3001\u3002'
_LEADING = ' "\u201c\u201d'
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def refuse_misspellings(uses: Counter[str], distinct: Collection[str]) -> None:
    groups: dict[str, list[str]] = {}
    for label, _ in uses.most_common():
        if label not in distinct:
            groups.setdefault(_plain(label), []).append(label)
    if not (alike := [group for group in groups.values() if len(group) > 1]):
        return
    shown = alike[:GROUPS_SHOWN]
    listed = "; ".join(", ".join(f"{x!r} ({uses[x]:,})" for x in group) for group in shown)
    more = f"; and {len(alike) - len(shown):,} more groups" if len(alike) > len(shown) else ""
    merged = {label: commonest for commonest, *others in shown for label in others}
    raise TextmillError(
        f"Some labels differ only in case, spacing or punctuation, and would be learned as "
        f"different classes: {listed}{more}. To merge them, mend the files or give the task "
        f"relabel: {_as_yaml(merged)}. If they are different, give it distinct_labels: "
        f"{_as_yaml([*merged])}."
    )


def _plain(label: str) -> str:
    """A tag that is all punctuation, such as `.` or `$,`, stays as it is."""
    text = unicodedata.normalize("NFKC", label).casefold()
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = " ".join(text.split()).rstrip(_TRAILING).lstrip(_LEADING)
    if number := _WHOLE_NUMBER.fullmatch(text):  # as pandas writes a column that has a gap
        return number[1]
    return text if any(map(str.isalnum, text)) else label


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
