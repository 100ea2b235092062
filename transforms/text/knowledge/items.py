"""The items that a knowledge base's files yield. A missing text is an empty string."""

from collections.abc import Sequence
from typing import NamedTuple


class Entity(NamedTuple):
    id: str
    name: str = ""
    aliases: Sequence[str] = ()
    type: str = ""
    description: str = ""
    page: str = ""


class Statement(NamedTuple):
    head: str
    relation: str
    tail: str
    line: int


class AlternativeId(NamedTuple):
    """Another id of the entity `current`, or the id of an obsolete term that it replaces."""

    id: str
    current: str


OBSOLETE = "obsolete_terms"
INEXACT_SYNONYM = "broad_or_narrow_synonyms"  # These name something else than their term.

# A string stands for something that was skipped, and is the name of its counter.
Item = Entity | Statement | AlternativeId | str
