"""N-Triples. Labels, comments and classes describe an entity, and the rest are its triples."""

import re
from collections.abc import Iterator

from ..readers.records import Fault
from .items import Entity, Item, Statement
from .records import Opened

BLANK_NODE = "_:"
# By the end of a predicate's IRI, which RDFS, SKOS, FOAF, DC and schema.org then all share.
_FIELDS: dict[str, str] = dict.fromkeys(("label", "prefLabel", "name", "title"), "name")
_FIELDS |= dict.fromkeys(("altLabel", "alternateName", "hasExactSynonym"), "aliases")
_FIELDS |= dict.fromkeys(("comment", "description", "definition", "abstract"), "description")
_TYPES = ("22-rdf-syntax-ns#type", "/prop/direct/P31")

_NODE = r"(?:<([^<>\s]*)>|(_:[^\s<]*[^\s<.]))"
_LITERAL = r'"((?:[^"\\]|\\.)*+)"(?:@([\w-]+)|\^\^<[^<>]*>)?'
_TRIPLE = re.compile(rf"\s*{_NODE}\s*<([^<>\s]*)>\s*(?:{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5}|.)")
_ESCAPED = dict(zip("tbnrf", "\t\b\n\r\f", strict=True))


def end_of(iri: str) -> str:
    return iri[max(iri.rfind("/"), iri.rfind("#")) + 1 :]


def read_ntriples(file: Opened, language: str) -> Iterator[Item]:
    for number, line in file.lines():
        if line.lstrip().startswith(b"#"):
            continue
        if not (found := _TRIPLE.fullmatch(line.decode())):
            raise Fault(number, "expected `<subject> <predicate> <object> .`, as in N-Triples.")
        head, relation = _unescaped(found[1] or found[2] or ""), _unescaped(found[3])
        if found[6] is None:
            tail = _unescaped(found[4] or found[5] or "")
            if not (head and relation and tail):
                raise Fault(number, "an IRI is empty. Mend the triple.")
            if relation.endswith(_TYPES):
                yield Entity(head, type=end_of(tail))
            yield Statement(head, relation, tail, number)
            continue
        field, text = _FIELDS.get(end_of(relation)), _unescaped(found[6]).strip()
        if not field or (found[7] or language).lower().split("-")[0] != language.split("-")[0]:
            yield "other_literals"
        else:
            yield Entity(head)._replace(**{field: [text] if field == "aliases" else text})


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(min(int(code[1:], 16), 0x10FFFF)) if code[1:] else _ESCAPED.get(code, code)

    if "\\" not in text:
        return text
    # Some writers escape a character as two surrogates.
    halves = _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace")
