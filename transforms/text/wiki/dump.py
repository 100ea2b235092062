"""A MediaWiki XML dump. Each page is parsed alone, so a broken one costs no other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self
from xml.etree import ElementTree

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import Reading
from ..readers.decoding import Unreadable
from ..readers.formats import Document, Format, Page, broken_document
from ..readers.stream import SAMPLE_BYTES, Block, Stream
from .markup import read_wikitext
from .site import LinkKind, Site

KEPT_OF_OTHER_PAGES = 1000  # characters
PROSE_MODELS = ("wikitext", "text", "markdown")  # and not JSON, CSS, Lua or Wikibase's items
_END = b"</page>"
# Old dumps mark a redirect only in its text, by a word of the wiki's language.
_REDIRECT = re.compile(r"\s*#\s*(\w+)\s*:?\s*\[\[([^\]|]+)")


@dataclass
class Dump(Format):
    site: Site

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        found = re.search(rb"(?s)<siteinfo>.*?</siteinfo>", stream.peek(SAMPLE_BYTES))
        try:
            about = ElementTree.fromstring(found[0] if found else "<siteinfo/>")
            spaces = {
                n.text.lower(): int(n.attrib["key"]) for n in about.iter("namespace") if n.text
            }
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise Unreadable(f"its <siteinfo> is damaged ({error}). Replace the file.") from None
        name = about.findtext("dbname") or about.findtext("base") or ""
        return cls(Site(name, about.findtext("case") != "case-sensitive", spaces))

    def cut(self, data: bytes) -> int:
        return end + len(_END) if (end := data.rfind(_END)) >= 0 else 0

    def parse(self, block: Block) -> Iterator[Document]:
        data, line, done = block.data, block.line, 0
        starts = [page.start() for page in re.finditer(b"<page>", data)]
        for start, limit in zip(starts, [*starts[1:], len(data)], strict=False):
            line, done = line + data.count(b"\n", done, start), start
            end = data.find(_END, start, limit)
            xml = data[start : end + len(_END) if end >= 0 else limit]
            try:
                yield self._document(line, ElementTree.fromstring(xml))
            except ElementTree.ParseError as error:
                cause = str(error).partition(":")[0] if end >= 0 else "it is cut off"
                why = f"this page is not valid XML: {cause}. Replace the file."
                yield broken_document(line + (error.position[0] - 1) * (end >= 0), xml, why)
        tail = data[self.cut(data) :]
        if block.last and b"<page>" not in tail and b"</mediawiki>" not in tail:
            why = "the dump is cut off: it does not end with </mediawiki>. Replace the file."
            yield broken_document(line + data.count(b"\n", done), tail, why)

    def _document(self, line: int, xml: ElementTree.Element) -> Document:
        """Of a dump with histories, the last revision."""
        title, revisions = xml.findtext("title") or "", xml.findall("revision") or [xml]
        wikitext = revisions[-1].findtext("text") or ""
        page = Page(self.site.name, self.site.title_of(title) or title)
        document = Document(line, xml.findtext("id") or title, b"", page=page)
        if (xml.findtext("ns") or str(self.site.namespace_of(title))).strip() != "0":
            document.text = wikitext[:KEPT_OF_OTHER_PAGES].encode()
            document.dropped = Split.OTHER_NAMESPACE
        elif (model := revisions[-1].findtext("model") or "wikitext") not in PROSE_MODELS:
            document.dropped, document.detail = Split.NOT_TEXT, f"a {model} page"
        elif (target := _redirect(xml, wikitext)) is not None:
            is_article = self.site.kind_of(target, False) is LinkKind.ARTICLE
            page.redirect = self.site.title_of(target) if is_article else None
            document.dropped, document.detail = Split.REDIRECT, f"to {target}"
        else:
            text, page.links = read_wikitext(wikitext, self.site, page.unknown_templates)
            document.text = text.encode()
        return document


def _redirect(xml: ElementTree.Element, wikitext: str) -> str | None:
    marked, written = xml.find("redirect"), _REDIRECT.match(wikitext[:1000])
    if marked is not None:
        return marked.get("title") or (written[2] if written else "")
    return written[2] if written and written[1].lower() == "redirect" else None
