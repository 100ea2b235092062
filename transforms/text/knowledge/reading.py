"""From a knowledge base's file to its entities and triples."""

import re
from collections.abc import Iterator
from typing import Any

from ....schemas.config.knowledge import KnowledgeTable
from ..readers.fields import stringify
from ..readers.records import Fault
from ..readers.tabular.printed import printed_list
from .base import IRI
from .items import Entity, Item, Statement
from .ntriples import read_ntriples
from .records import Opened
from .wikidata import is_wikidata, read_wikidata

_WIKI = re.compile(rb"\s*(<\?xml[^>]*>\s*)?<mediawiki[\s>]")
_NTRIPLES = re.compile(rb"(\s*#[^\n]*\n)*\s*(<[^<>\s]*>|_:\S+)\s*<[^<>\s]*>[^\n]*\.[ \t]*(\n|#|$)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TURTLE = re.compile(rb"(?im)^\s*@?(prefix|base)\s+\S*\s*<")


def is_wiki(table: KnowledgeTable) -> bool:
    with Opened("entities", table) as file:
        return file.format == "delimited" and bool(_WIKI.match(file.head))


def read_items(file: Opened, language: str) -> Iterator[Item]:
    items = _read_items(file, language)
    return (_with_prefixes(item, file.table) for item in items) if file.table.id_prefix else items


def _with_prefixes(item: Item, table: KnowledgeTable) -> Item:
    if isinstance(item, Statement):
        head = _prefixed(item.head, table.prefix_of("head"))
        return item._replace(head=head, tail=_prefixed(item.tail, table.prefix_of("tail")))
    if isinstance(item, Entity):
        return item._replace(id=_prefixed(item.id, table.prefix_of("head")))
    return item


def _prefixed(id: str, prefix: str | None) -> str:
    return prefix + id if prefix and id and not re.match(IRI, id) else id


def _read_items(file: Opened, language: str) -> Iterator[Item]:
    if file.format == "columnar":
        return _entities(file) if file.key == "entities" else _statements(file)
    if is_wikidata(file.head):
        return read_wikidata(file, language)
    if _NTRIPLES.match(file.head):
        return read_ntriples(file, language)
    if _TURTLE.search(file.head, 0, 4096) or file.head.lstrip().startswith((b"<?xml", b"<rdf")):
        raise Fault(1, "of RDF, only N-Triples are read. Convert the file, as `riot` does.")
    return _entities(file) if file.key == "entities" else _statements(file)


def text_of(value: Any) -> str:
    """Of a cell, or of a JSON value. pandas writes NaN for no value."""
    if isinstance(value, str):
        return value.strip() if value.isascii() else _SURROGATE.sub("\ufffd", value.strip())
    if isinstance(value, list):
        return " ".join(filter(None, map(text_of, value)))
    return "" if value is None or value != value else stringify(value)


def _listed(value: Any, line: int) -> list[str]:
    """A list, one that was printed into the cell, or texts between bars."""
    try:
        items = printed_list(value)
    except ValueError as error:
        raise Fault(line, error) from None
    texts = text_of(value).split("|") if items is None else map(text_of, items)
    return [text for text in map(str.strip, texts) if text]


def _entities(file: Opened) -> Iterator[Entity]:
    bars = commas = 0
    for line, (id, name, aliases, types, description, page) in file.values():
        if not (id := text_of(id)):
            raise Fault(line, "this entity has no id. Give it one, or take the row out.")
        name, *others = (_listed(name, line) or [""]) if isinstance(name, list) else [text_of(name)]
        if aliases and isinstance(aliases, str) and not aliases.startswith(("[", "{", "c(")):
            bars, commas = bars + ("|" in aliases), commas + (";" in aliases or "," in aliases)
        aliases = others + _listed(aliases, line) if aliases else others
        kind = "|".join(_listed(types, line)) if types else ""
        yield Entity(id, name, aliases, kind, text_of(description), text_of(page))
    if commas and not bars:
        file.note(f"{file.table.path}: only | divides aliases. A comma or ; is part of one.")


def _statements(file: Opened) -> Iterator[Statement]:
    for line, values in file.values():
        head, relation, tail = map(text_of, values)
        if not (head and relation and tail):
            raise Fault(line, "a triple needs a head, a relation and a tail, divided by tabs.")
        yield Statement(head, relation, tail, line)


def read_claims(file: Opened) -> Iterator[tuple[str, int, int, str, str, int]]:
    """A mention's document, start, end, entity, text and line."""
    for line, (document, *span, entity, text) in file.values():
        start, end = (text_of(edge).removesuffix(".0") for edge in span)
        if not re.fullmatch(r"[0-9]{1,12} [0-9]{1,12}", f"{start} {end}") or int(start) >= int(end):
            raise Fault(line, f"{start!r} to {end!r} is no range of characters. They count from 0.")
        if not (document := text_of(document)):
            raise Fault(line, "this mention names no document.")
        entity = _prefixed(text_of(entity), file.table.prefix_of("entity"))
        yield document, int(start), int(end), entity, text_of(text), line
