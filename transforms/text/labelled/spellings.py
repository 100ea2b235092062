"""Finds labels that are one label, spelled in several ways."""

import json
import re
import shlex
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


def refuse_respellings(
    uses: Counter[str], known: Collection[str], distinct: Collection[str]
) -> None:
    """Of labels that are scored against a model's `known` ones."""
    spellings = {_plain(label): label for label in sorted(known)}
    new = [label for label, _ in uses.most_common() if label not in known and label not in distinct]
    if not (alike := {x: spellings[_plain(x)] for x in new if _plain(x) in spellings}):
        return
    shown = [*alike.items()][:GROUPS_SHOWN]
    listed = "; ".join(f"{ours!r} ({uses[ours]:,}) and {theirs!r}" for ours, theirs in shown)
    options = " ".join(f"--relabel {shlex.quote('='.join(pair))}" for pair in shown)
    raise TextmillError(
        "Some labels differ from the model's only in case, spacing or punctuation, and would "
        f"count as mistakes: {listed}. Mend the files, or read them with {options}."
    )


def refuse_numbers_for_names(used: Collection[str], known: Collection[str], whose: str) -> None:
    """As where one file has the names of a ClassLabel, and another only its numbers."""
    are_numbers = [all(map(str.isdecimal, labels)) for labels in (used, known)]
    if used and known and {*used}.isdisjoint(known) and are_numbers[0] != are_numbers[1]:
        ours, theirs = (", ".join(sorted(labels)[:GROUPS_SHOWN]) for labels in (used, known))
        raise TextmillError(
            f"The labels of {whose} ({ours}) are none of those that are learned ({theirs}). "
            "Give each number its name with relabel."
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
