"""Refuses labels that look like different spellings of one label."""

import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection

from ....schemas.errors import TextmillError

MAX_SHOWN = 5
# These are ignored at a label's ends. Marks such as + - # $ * and ' are not among them, because
# they tell real labels apart: C++, A-, PRP$.
_TRAILING = ' .,;:!?"\u201c\u201d\u3001\u3002'
_LEADING = ' "\u201c\u201d'
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def refuse_misspellings(counts: Counter[str], distinct: Collection[str]) -> None:
    """`distinct` holds the labels that the user has declared to be different from all others."""
    groups: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        if label not in distinct:
            groups.setdefault(_normalise(label), []).append(label)
    clashes = [group for group in groups.values() if len(group) > 1]
    if not clashes:
        return
    shown = clashes[:MAX_SHOWN]
    listed = "; ".join(
        ", ".join(f"{label!r} ({counts[label]:,})" for label in group) for group in shown
    )
    if len(clashes) > len(shown):
        listed += f"; and {len(clashes) - len(shown):,} more groups"
    relabel = {label: commonest for commonest, *others in shown for label in others}
    raise TextmillError(
        f"Some labels differ only in case, spacing or punctuation, and would be learned as "
        f"different classes: {listed}. To merge them, mend the files or give the task "
        f"relabel: {_as_yaml(relabel)}. If they are different, give it distinct_labels: "
        f"{_as_yaml(list(relabel))}."
    )


def refuse_respellings(
    counts: Counter[str], known: Collection[str], distinct: Collection[str]
) -> None:
    """Refuses evaluation labels that are other spellings of a model's `known` labels."""
    known_spellings = {_normalise(label): label for label in sorted(known)}
    clashes = [
        (label, known_spellings[_normalise(label)])
        for label, _ in counts.most_common()
        if label not in known and label not in distinct and _normalise(label) in known_spellings
    ]
    if not clashes:
        return
    shown = clashes[:MAX_SHOWN]
    listed = "; ".join(f"{label!r} ({counts[label]:,}) and {match!r}" for label, match in shown)
    options = " ".join(f"--relabel {shlex.quote('='.join(pair))}" for pair in shown)
    raise TextmillError(
        "Some labels differ from the model's only in case, spacing or punctuation, and would "
        f"count as mistakes: {listed}. Mend the files, or read them with {options}."
    )


def refuse_numbers_for_names(used: Collection[str], known: Collection[str], source: str) -> None:
    """Catches the case where one file has the names of a ClassLabel, and another its numbers."""
    only_one_is_numeric = all(map(str.isdecimal, used)) != all(map(str.isdecimal, known))
    if used and known and set(used).isdisjoint(known) and only_one_is_numeric:
        some_used = ", ".join(sorted(used)[:MAX_SHOWN])
        some_known = ", ".join(sorted(known)[:MAX_SHOWN])
        raise TextmillError(
            f"The labels of {source} ({some_used}) are none of those that are learned "
            f"({some_known}). Give each number its name with relabel."
        )


def _normalise(label: str) -> str:
    """A tag that is all punctuation, such as `.` or `$,`, stays as it is."""
    text = unicodedata.normalize("NFKC", label).casefold()
    text = "".join(character for character in text if unicodedata.category(character) != "Cf")
    text = " ".join(text.split()).rstrip(_TRAILING).lstrip(_LEADING)
    if number := _WHOLE_NUMBER.fullmatch(text):  # pandas writes 1.0 in a column that has a gap.
        return number[1]
    return text if any(map(str.isalnum, text)) else label


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
