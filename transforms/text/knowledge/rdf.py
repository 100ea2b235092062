"""The syntax of N-Triples, and the predicates that describe an entity."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..readers.records import RecordError, RecordFile

BLANK_NODE = "_:"
# The keys are the predicates' local names, so this covers RDFS, SKOS, FOAF, DC and schema.org.
FIELD_BY_PREDICATE: dict[str, str] = {
    **dict.fromkeys(("label", "prefLabel", "name", "title"), "name"),
    **dict.fromkeys(("altLabel", "alternateName", "hasExactSynonym"), "aliases"),
    **dict.fromkeys(("comment", "description", "definition", "abstract"), "description"),
}

_NODE = r"(?:<([^<>\s]*)>|(_:[^\s<]*[^\s<.]))"
_LITERAL = r'"((?:[^"\\]|\\.)*+)"(?:@([\w-]+)|\^\^<[^<>]*>)?'
_TRIPLE = re.compile(rf"\s*{_NODE}\s*<([^<>\s]*)>\s*(?:{_NODE}|{_LITERAL})\s*\.\s*(?:#.*)?")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00[01][0-9a-fA-F]{5}|.)")
_ESCAPED = dict(zip("tbnrf", "\t\b\n\r\f", strict=True))


class Triple(NamedTuple):
    head: str
    relation: str
    tail: str
    line: int  # This is 0 if it is not known.
    language: str | None = None  # This is None unless the tail is a literal, and "" if untagged.


def local_name(iri: str) -> str:
    return iri[max(iri.rfind("/"), iri.rfind("#")) + 1 :]


def is_in_language(literal: Triple, codes: list[str]) -> bool:
    """`codes` are the accepted languages, best first. A literal with no language fits any."""
    base_language = (literal.language or "").partition("-")[0]
    return literal.language in codes or base_language in ("", codes[0].partition("-")[0])


def has_only_ntriples(head: bytes) -> bool:
    """Whether each whole line at the start of a file is a triple, a comment or blank."""
    text = head.decode(errors="replace")
    lines = map(str.strip, text.split("\n")[:-1] or [text])
    return all(_TRIPLE.fullmatch(line) for line in lines if line and not line.startswith("#"))


def read_ntriples(file: RecordFile) -> Iterator[Triple]:
    for number, line in file.lines():
        if line.lstrip().startswith(b"#"):
            continue
        match = _TRIPLE.fullmatch(line.decode())
        if not match:
            raise RecordError(
                number, "expected `<subject> <predicate> <object> .`, as in N-Triples."
            )
        head_iri, head_blank, predicate, tail_iri, tail_blank, literal, language = match.groups()
        head = _unescape(head_iri or head_blank or "")
        relation = _unescape(predicate)
        if literal is not None:
            text = _unescape(literal).strip()
            yield Triple(head, relation, text, number, (language or "").lower())
            continue
        tail = _unescape(tail_iri or tail_blank or "")
        if not (head and relation and tail):
            raise RecordError(number, "an IRI is empty. Mend the triple.")
        yield Triple(head, relation, tail, number)


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    # Some writers escape a character as two surrogates, which a round trip through UTF-16 joins.
    utf16 = _ESCAPE.sub(_escaped_character, text).encode("utf-16", "surrogatepass")
    return utf16.decode("utf-16", "replace")


def _escaped_character(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return _ESCAPED.get(code, code)
    return chr(min(int(code[1:], 16), 0x10FFFF))
