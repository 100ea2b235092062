"""PDF, Word, PowerPoint, OpenDocument and EPUB files. Each library is imported as it is needed."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from html.entities import name2codepoint
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

from lxml import etree, html  # pyright: ignore[reportAttributeAccessIssue]

from ..decoding import UnreadableError, check_zip_size
from ..prose.pages import visible_text
from .extracted import WholeFile
from .markup import SKIP, SPACED, parse_xml, prose_of, prose_of_html

_ODT_ELEMENTS = {
    **dict.fromkeys(["p", "h"], "p"),
    **dict.fromkeys(["s", "tab"], SPACED),
    **dict.fromkeys(["annotation", "tracked-changes", "note-citation", "binary-data"], SKIP),
    **dict.fromkeys(["table-of-content-source", "title", "desc", "forms"], SKIP),
    **{"line-break": "br", "table": "table", "table-row": "tr", "table-cell": "td"},
}
_ENTITY = re.compile(rb"&(?!apos;)([A-Za-z]\w*);")
_SLIDE_FURNITURE = ("DATE", "FOOTER", "HEADER", "SLIDE_NUMBER")


@dataclass
class Pdf(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        from .pdf.paragraphs import text_of_pdf

        return text_of_pdf(path)


@dataclass
class Docx(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        import mammoth

        check_zip_size(path)
        with path.open("rb") as file:
            # A file's own style map could turn any element into another.
            options = {"include_embedded_style_map": False, "convert_image": lambda _: []}
            root = html.document_fromstring(
                f"<div>{mammoth.convert_to_html(file, **options).value}</div>"
            )
        for link in root.xpath(
            "//a[starts-with(@href, '#footnote') or starts-with(@href, '#endnote')]"
        ):
            link.drop_tree()
        return prose_of_html(root)


@dataclass
class Pptx(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        from pptx import Presentation

        check_zip_size(path)
        texts = []
        for slide in Presentation(str(path)).slides:
            texts += _texts_of_shapes(slide.shapes)
            if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame):
                texts.append(notes.text)
        return "\n\n".join(filter(None, (text.replace("\v", "\n").strip() for text in texts)))


def _texts_of_shapes(shapes: Any) -> Iterator[str]:
    """They come from the top down, and then from left to right."""
    for shape in sorted(shapes, key=lambda shape: (shape.top or 0, shape.left or 0)):
        if shape.is_placeholder and shape.placeholder_format.type.name in _SLIDE_FURNITURE:
            continue
        if shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            rows = shape.table.rows
            yield "\n".join(" ".join(cell.text for cell in row.cells).strip() for row in rows)
        yield from _texts_of_shapes(getattr(shape, "shapes", []))


@dataclass
class Odt(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        check_zip_size(path)
        with ZipFile(path) as package:
            content = parse_xml(package.read("content.xml"))
        return prose_of(content.find("{*}body"), _ODT_ELEMENTS)


@dataclass
class Epub(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        check_zip_size(path)
        with ZipFile(path) as book:
            if "META-INF/rights.xml" in book.namelist():
                raise UnreadableError("this book is encrypted. Leave it out.")
            texts = [_text_of_chapter(book.read(name)) for name in _chapters(book)]
        return "\n\n".join(filter(None, texts))


def _chapters(book: ZipFile) -> Iterator[str]:
    container = parse_xml(book.read("META-INF/container.xml"))
    index = container.find(".//{*}rootfile").get("full-path")
    package = parse_xml(book.read(index))
    files = {item.get("id"): unquote(item.get("href")) for item in package.iter("{*}item")}
    for id in dict.fromkeys(reference.get("idref") for reference in package.iter("{*}itemref")):
        yield posixpath.normpath(posixpath.join(posixpath.dirname(index), files[id]))


def _text_of_chapter(xhtml: bytes) -> str:
    """Its `<title>` is left out, since that repeats in every chapter."""
    # Books use HTML's entities without declaring them.
    numbered = _ENTITY.sub(
        lambda match: b"&#%d;" % name2codepoint.get(match[1].decode(), 32), xhtml
    )
    body = parse_xml(numbered).find("{*}body")
    if body is None:
        return ""
    return visible_text(etree.tostring(body, method="html", encoding="unicode"))
