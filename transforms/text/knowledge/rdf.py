"""The syntax of N-Triples, and the predicates that describe an entity."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..readers.records import Fault, RecordFile

BLANK_NODE = "_:"
# By the end of a predicate's IRI, which RDFS, SKOS, FOAF, DC and schema.org then all share.
FIELD_BY_PREDICATE: dict[str, str] = dict.fromkeys(("label", "prefLabel", "name", "title"), "name")
FIELD_BY_PREDICATE |= dict.fromkeys(("altLabel", "alternateName", "hasExactSynonym"), "aliases")
FIELD_BY_PREDICATE |= dict.fromkeys(
    ("comment", "description", "definition", "abstract"), "description"
)

_NODE = "_:"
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


class Triple(NamedTuple):
    head: str
    relation: str
    tail: str
    line: int
    language: str | None = None  # of a literal, and empty if it has no tag


def local_name(iri: str) -> str:
    return iri[max(iri.rfind("/"), iri.rfind("#")) + 1 :]


def read_triples(file: RecordFile) -> Iterator[Triple]:
    for number, line in file.lines():
        if line.lstrip().startswith(b"#"):
            continue
        if not (found := _TRIPLE.fullmatch(line.decode())):
            raise Fault(number, "expected `<subject> <predicate> <object> .`, as in N-Triples.")
        head, relation = _unescaped(found[1] or found[2] or ""), _unescaped(found[3])
        if found[6] is not None:
            text, tag = _unescaped(found[6]).strip(), found[7] or ""
            yield Triple(head, relation, text, number, tag.lower())
        elif (tail := _unescaped(found[4] or found[5] or "")) and head and relation:
            yield Triple(head, relation, tail, number)
        else:
            raise Fault(number, "an IRI is empty. Mend the triple.")


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(min(int(code[1:], 16), 0x10FFFF)) if code[1:] else _ESCAPED.get(code, code)

    if "\\" not in text:
        return text
    # Some writers escape a character as two surrogates.
    halves = _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass")
    return halves.decode("utf-16", "replace")
