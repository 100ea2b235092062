"""Reads XML as records: articles in JATS, PubMed's citations, or any elements that repeat."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from lxml import etree  # pyright: ignore[reportAttributeAccessIssue]

from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location
from ..decoding import UnreadableError, as_file, decompressed
from ..fields import SAMPLE_RECORDS, Fields
from ..formats import Document, broken_document
from .extracted import Extracted
from .markup import PARSER_OPTIONS, SKIP, name_of, prose_of

_PUBMED_RECORDS = ("PubmedArticle", "PubmedBookArticle")
_JATS_ELEMENTS = {
    **dict.fromkeys(["p", "title", "article-title", "sec", "caption", "term", "def"], "p"),
    **dict.fromkeys(["table", "label", "object-id", "ref-list", "tex-math"], SKIP),
    **dict.fromkeys(["disp-formula", "alt-text", "annotation", "permissions"], SKIP),
    **{"sup": "sup", "break": "br"},
}
_JATS_PARTS = "front/article-meta/title-group/article-title", "front/article-meta/abstract", "body"


@dataclass
class Xml(Extracted):
    unit = "line"

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        records = (_as_record(element) for element in _elements(path, reading.records))
        sample = list(islice(records, SAMPLE_RECORDS))
        if not sample:
            raise UnreadableError(
                "this XML has no records. Name their element as corpus.records, or set "
                "corpus.format to html to take all of its text."
            )
        if isinstance(sample[0], Document):
            yield from (record for record in chain(sample, records) if isinstance(record, Document))
            return
        fields = Fields.choose([record[1] for record in sample], reading, notes)
        for line, record in chain(sample, records):
            try:
                yield fields.document(line, record)
            except ValueError as error:
                yield broken_document(line, repr(record).encode(), error)


def _elements(path: Location, name: str | None) -> Iterator[Any]:
    """Those of this name, or else the root if it is an article, or else the root's children.

    Only one is in memory at a time.
    """
    file = as_file(decompressed(path))
    depth, record_depth = 0, None
    try:
        for event, element in etree.iterparse(file, ("start", "end"), **PARSER_OPTIONS):
            if event == "start":
                depth += 1
                is_usual = depth == 2 or name_of(element) == "article"
                if record_depth is None and (name_of(element) == name if name else is_usual):
                    record_depth = depth
                continue
            if depth == record_depth:
                yield element
                record_depth = None
                element.clear()
                while depth > 1 and element.getprevious() is not None:
                    del element.getparent()[0]
            depth -= 1
    except etree.XMLSyntaxError as error:
        raise UnreadableError(f"this XML is not well formed ({error.msg}). Mend it.") from None


def _as_record(element: Any) -> Any:
    """A `Document` if the kind of record is a known one, and otherwise its line and its fields."""
    line = element.sourceline
    if name_of(element) in _PUBMED_RECORDS:
        parts = element.xpath("*//ArticleTitle | *//Abstract/AbstractText")
        texts = [prose_of(part, {"sup": "sup"}) for part in parts]
        return Document(line, element.findtext(".//PMID"), _joined(texts))
    if name_of(element) == "article" and element.find("{*}front") is not None:
        paths = ("{*}" + path.replace("/", "/{*}") for path in _JATS_PARTS)
        parts = [part for path in paths for part in element.iterfind(path)]
        doi = element.findtext("{*}front//{*}article-id[@pub-id-type='doi']")
        return Document(line, doi, _joined([prose_of(part, _JATS_ELEMENTS) for part in parts]))
    value = _value_of(element)
    return line, value if isinstance(value, dict) else {"text": value}


def _value_of(element: Any) -> Any:
    """Its text, or its attributes and children by name. Children that repeat make a list."""
    has_own_text = any(text.strip() for text in element.xpath("text()"))
    fields: dict[str, Any] = {name.rpartition("}")[2]: value for name, value in element.items()}
    if has_own_text or not len(element):
        text = "".join(element.itertext()).strip()
        return fields | {"text": text} if fields and text else fields or text
    children: dict[str, list[Any]] = {}
    for child in element.iterchildren(etree.Element):
        children.setdefault(name_of(child), []).append(_value_of(child))
    return fields | {name: each if len(each) > 1 else each[0] for name, each in children.items()}


def _joined(texts: list[str]) -> bytes:
    return "\n\n".join(filter(None, texts)).encode()
