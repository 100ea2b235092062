"""Reads a dictionary as BioSyn writes it, whose lines are `id|other id||name|synonym`."""

import re
from collections.abc import Iterator

from ..readers.records import RecordError
from .items import AlternativeId, Entity, Item
from .records import KnowledgeFile

_ENTRY = re.compile(rb"\s*([^\s|,;]+(?:\|[^\s|,;]+)*)\|\|([^|].*)")


def is_dictionary(file: KnowledgeFile) -> bool:
    """A table with bars and an empty column looks the same, but has a header or mapped columns."""
    entry = _ENTRY.match(file.head)
    if not entry or file.key != "entities" or file.table.columns:
        return False
    return not file.has_known_names(entry[0].decode(errors="replace").split("|"))


def read_dictionary(file: KnowledgeFile) -> Iterator[Item]:
    for number, line in file.lines():
        entry = _ENTRY.fullmatch(line)
        if not entry:
            raise RecordError(number, "expected `id|other id||name|synonym`. Mend the line.")
        id, *alternatives = entry[1].decode().split("|")
        name, *aliases = map(str.strip, entry[2].decode().split("|"))
        yield Entity(id, name, aliases)
        yield from (AlternativeId(alternative, id) for alternative in alternatives)
