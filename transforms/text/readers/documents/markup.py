"""Reads the prose in XML, by giving its elements the names that they would have in HTML."""

from collections.abc import Mapping
from typing import Any

from lxml import etree  # pyright: ignore[reportAttributeAccessIssue]

from ..prose.pages import visible_text

# No entity of a DTD is expanded, and so no other file or address is read.
PARSER_OPTIONS = dict(resolve_entities=False, remove_comments=True, remove_pis=True)
SKIP = "script"
SPACED = "label"


def parse_xml(data: bytes) -> Any:
    return etree.fromstring(data, etree.XMLParser(**PARSER_OPTIONS))


def name_of(element: Any) -> str:
    """It has no namespace. That of an entity is empty."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def prose_of(root: Any, html_names: Mapping[str, str]) -> str:
    """It changes the tree. Any element that has no name in `html_names` lies within a line."""
    for element in root.iter(etree.Element):
        element.tag = html_names.get(name_of(element), "span")
        element.attrib.clear()
    return prose_of_html(root)


def prose_of_html(root: Any) -> str:
    """A row of a table stays on one line, even where its cells hold paragraphs."""
    for paragraph in root.xpath(".//td/p[not(../p[2])] | .//th/p"):
        paragraph.tag = SPACED
    return visible_text(etree.tostring(root, method="html", encoding="unicode", with_tail=False))
