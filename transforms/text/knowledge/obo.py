"""Reads the terms of an ontology in OBO's flat format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..readers.records import RecordError
from .base import PARENT
from .items import INEXACT_SYNONYM, OBSOLETE, AlternativeId, Entity, Item, Statement
from .records import KnowledgeFile

_START = re.compile(rb"(\s*![^\n]*\n)*\s*(format-version:|\[(Term|Typedef|Instance)\]\s*\n)")
_CLAUSE = re.compile(r"([^\s:]+)\s*:\s*(.*)")
_PLAIN_TAGS = ("id", "namespace", "alt_id", "is_a", "relationship", "is_obsolete", "replaced_by")
_MODIFIERS_OR_COMMENT = re.compile(r"(?:^|\s)(?:\{[^\s{}=]+=|!)")
_ESCAPE_OR_MARK = re.compile(r"(\\.)|[{!]")
_QUOTED = re.compile(r'("(?:[^"\\]|\\.)*")\s*(EXACT|BROAD|NARROW|RELATED)?')


class _Stanza(NamedTuple):
    kind: str
    line: int
    clauses: list[tuple[int, str]]  # Each has the number of its line.


def is_obo(head: bytes) -> bool:
    return bool(_START.match(head))


def read_obo(file: KnowledgeFile) -> Iterator[Item]:
    for stanza in _stanzas(file):
        if stanza.kind in ("[Term]", "[Instance]"):
            yield from _convert_term(stanza)
        elif stanza.kind:
            yield "properties"


def _stanzas(file: KnowledgeFile) -> Iterator[_Stanza]:
    """The first is the file's header, which has no kind."""
    stanza = _Stanza(kind="", line=1, clauses=[])
    for number, line in file.lines():
        text = line.decode().strip()
        if text.startswith("["):
            yield stanza
            stanza = _Stanza(text.partition("!")[0].strip(), number, clauses=[])
            if not stanza.kind.endswith("]"):
                raise RecordError(number, "expected a heading such as [Term]. Mend the line.")
        elif clause := _CLAUSE.fullmatch(text):
            if needed := _needed_part(*clause.groups()):
                stanza.clauses.append((number, needed))
        elif not text.startswith("!"):
            raise RecordError(number, "expected `tag: value`, as in OBO. Mend the line.")
    yield stanza


def _needed_part(tag: str, value: str) -> str | None:
    """What is read of a clause, in the syntax of OBO 1.4.

    fastobo knows no other version, and would refuse a whole file for an odd date or reference.
    """
    if tag in _PLAIN_TAGS:
        return f"{tag}: {value}" if value else None
    if tag in ("name", "comment"):
        # Few writers escape the braces in a chemical's name.
        text = _MODIFIERS_OR_COMMENT.split(value)[0]
        text = _ESCAPE_OR_MARK.sub(lambda mark: mark[1] or f"\\{mark[0]}", text)
        return f"{tag}: {text}" if text else None
    if tag == "instance_of":
        return f"relationship: {tag} {value}"
    quoted = _QUOTED.match(value)
    text = quoted[1] if quoted else value
    if tag == "def":
        return f"def: {text} []"
    if tag == "synonym":
        return f"synonym: {text} {(quoted and quoted[2]) or 'RELATED'} []"
    if tag in ("exact_synonym", "broad_synonym", "narrow_synonym", "related_synonym"):
        return f"synonym: {text} {tag.removesuffix('_synonym').upper()} []"
    return None


def _convert_term(stanza: _Stanza) -> Iterator[Item]:
    import fastobo

    clauses = sorted(stanza.clauses, key=lambda clause: not clause[1].startswith("id:"))
    if not clauses or not clauses[0][1].startswith("id:"):
        raise RecordError(stanza.line, "this term has no id. Give it one, or take it out.")
    lines, texts = zip(*clauses, strict=True)
    try:
        [term] = fastobo.loads("\n".join(["[Term]", *texts, ""]), threads=1)  # pyright: ignore
    except SyntaxError as error:
        line = lines[min(max((error.lineno or 0) - 2, 0), len(lines) - 1)]
        raise RecordError(line, f"not valid OBO ({error.msg}). Mend the line.") from None

    id = str(term.id)
    values: dict[str, list[str]] = defaultdict(list)
    statements: list[Statement] = []
    for line, clause in zip(lines[1:], term, strict=True):
        match tag := clause.raw_tag():
            case "is_a":
                statements.append(Statement(id, PARENT, str(clause.term), line))
            case "relationship":
                statements.append(Statement(id, str(clause.typedef), str(clause.term), line))
            case "synonym" if clause.synonym.scope in ("BROAD", "NARROW"):
                yield INEXACT_SYNONYM
            case "synonym":
                values[tag].append(clause.synonym.desc.strip())
            case "name" | "comment":
                values[tag].append(getattr(clause, tag).strip())
            case "def":
                values[tag].append(clause.definition.strip())
            case _:
                values[tag].append(clause.raw_value().strip())

    yield from (AlternativeId(alternative, id) for alternative in values["alt_id"])
    if "true" in values["is_obsolete"]:
        yield OBSOLETE
        yield from (AlternativeId(id, current) for current in values["replaced_by"])
        return
    name, *other_names = values["name"] or [""]
    yield Entity(
        id=id,
        name=name,
        aliases=other_names + values["synonym"],
        type="|".join(values["namespace"]),
        description=(values["def"] or values["comment"] or [""])[0],
    )
    yield from statements
