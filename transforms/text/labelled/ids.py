"""Reads the ids of the entities that a labelled mention names."""

from collections.abc import Sequence

from ..readers.values import is_null, stringify
from .files import LabelledFile

# Data sets write these for a mention whose entity is not in the knowledge base.
UNKNOWN_IDS = frozenset(("", "-", "-1", "NIL", "nil", "<NIL>", "--NME--", "CUI-less", "None"))
# The keys of a span that may hold its entity's id, with the least ambiguous first.
ID_KEYS = (
    *("entity_id", "entity_ids", "kb_id", "kb_ids", "concept_id", "concept_ids"),
    *("cui", "cuis", "qid", "wikidata_id", "ids", "entity"),
)
SERIAL_KEY = "id"  # This may be the entity's id, or only the number of the span itself.


def known_ids(file: LabelledFile, values: Sequence[object]) -> list[str]:
    """The distinct ids after `relabel`, in the file's order, without NIL and its like."""
    ids = []
    for value in values:
        if isinstance(value, dict | list | bool):
            raise ValueError(
                f"an id must be a string or a number, and not {stringify(value)[:50]}. Say which "
                "field of a span holds it, as in columns.id=NAME."
            )
        written = "" if is_null(value) else stringify(value).strip()
        entity_id = file.settings.relabel.get(written, written)
        if entity_id not in UNKNOWN_IDS:
            ids.append(entity_id)
    return list(dict.fromkeys(ids))
