"""Recognises the columns of a terminology that ships as a table."""

import re
from collections.abc import Sequence
from itertools import chain

from ....schemas.config.knowledge import KNOWLEDGE_COLUMNS

# In another table these may mean something else, as a company's `parent` does.
_TERMINOLOGY_NAMES = {
    "id": ("class_id",),
    "name": ("preferred_label",),
    "description": ("definition", "definitions"),
    "parents": ("parents", "parent", "is_a", "broader"),
    "obsolete": ("obsolete", "is_obsolete", "deprecated"),
    "replaced_by": ("replaced_by",),
}


def terminology_columns(names: Sequence[str], known: dict[str, str | None]) -> dict[str, str]:
    """Finds a column for further roles, given the `known` ones. Other tables get none.

    A terminology has ids of parents or alternative ids, or has its own words for `id` and `name`.
    """
    is_unnamed = not (known["id"] or known["name"])
    free_names = [name for name in names if name not in known.values() and not name.isdigit()]
    subject = _subject_of(free_names) if is_unnamed else ""
    by_key = {_key(name).replace(subject, "", 1): name for name in reversed(free_names)}

    def find(role: str, candidates: Sequence[str]) -> str | None:
        keys = [key for key in map(_key, candidates) if key in by_key]
        return by_key[keys[0]] if keys and not known[role] else None

    usual_names = KNOWLEDGE_COLUMNS["entities"]
    has_links = any(
        known[role] or find(role, usual_names[role]) for role in ("parents", "alternative_ids")
    )
    if not (is_unnamed or has_links):
        return {}
    return {
        role: name
        for role, candidates in usual_names.items()
        if (name := find(role, [*candidates, *_TERMINOLOGY_NAMES.get(role, ())]))
    }


def _subject_of(names: Sequence[str]) -> str:
    """What the rows are: `product`, if the columns are `ProductID` and `ProductName`.

    It is empty if there are two such pairs, or if a column about something else comes before them.
    """
    keys = list(map(_key, names))
    stems = {key.removesuffix("id") for key in keys if key.endswith("id")}
    subjects = [stem for stem in stems if f"{stem}name" in keys and not stem.startswith("parent")]
    if len(subjects) != 1:
        return ""
    role_names = chain(*KNOWLEDGE_COLUMNS["entities"].values(), *_TERMINOLOGY_NAMES.values())
    role_keys = set(map(_key, role_names))
    first_key = next((key for key in keys if key not in role_keys), "")
    return subjects[0] if subjects[0] in first_key else ""


def _key(name: str) -> str:
    """`ParentIDs`, `parent_ids` and `Parent IDs` are one name."""
    return re.sub(r"[\s_-]", "", name.casefold())
