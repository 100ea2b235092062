"""Finds entities by the ids that labelled mentions give, which often differ in their prefix."""

import re
from collections import defaultdict
from collections.abc import Iterable

_IRI = re.compile("[a-z]+://(.*)")
_OBO_NAME = re.compile(r"^([A-Za-z]+)_(?=\w*\d)")  # as in the IRI that ends in HP_0000118


class IdIndex:
    """Each id's entities, in the order in which they were given."""

    def __init__(self, ids: Iterable[tuple[str, int]]):
        self._exact: dict[str, list[int]] = defaultdict(list)
        for id, entity in ids:
            self._exact[id].append(entity)
        # This has each id under its compact form, and under what follows each of its prefixes.
        self._by_short_form: dict[str, list[str]] = defaultdict(list)
        self._prefixes: set[str] = set()
        for id in self._exact:
            pieces = _compact(id).split(":")
            self._prefixes.update(prefix.upper() for prefix in pieces[:-1])
            for start in range(len(pieces)):
                self._by_short_form[_upper_prefix(":".join(pieces[start:]))].append(id)

    def entities_of(self, id: str) -> list[int]:
        matches = [id] if id in self._exact else self._other_spellings(id)
        return list(dict.fromkeys(entity for match in matches for entity in self._exact[match]))

    def _other_spellings(self, id: str) -> list[str]:
        compact = _upper_prefix(_compact(id))
        matches = self._by_short_form.get(compact, [])
        prefix, _, bare_id = compact.partition(":")
        # OMIM:1 is never MESH:1, and is not 1 either if other ids do say OMIM.
        if not matches and bare_id and prefix not in self._prefixes:
            suffixed = self._by_short_form.get(bare_id, [])
            matches = [match for match in suffixed if _compact(match) == bare_id]
        return [match for match in matches if not _are_different_iris(id, match)]


def _compact(id: str) -> str:
    """Reduces an IRI to its local name, with a colon after an OBO prefix."""
    if not _IRI.match(id):
        return id
    return _OBO_NAME.sub(r"\1:", re.split("[/#]", id)[-1]) or id


def _upper_prefix(id: str) -> str:
    prefix, colon, rest = id.partition(":")
    return prefix.upper() + colon + rest if colon else id


def _are_different_iris(first: str, second: str) -> bool:
    first_iri, second_iri = _IRI.match(first), _IRI.match(second)
    return bool(first_iri and second_iri and first_iri[1] != second_iri[1])
