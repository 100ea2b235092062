"""Reads a MediaWiki XML dump. Each page is parsed alone, so a broken page affects no other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self
from xml.etree import ElementTree

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import ReadOptions
from ..readers.decoding import UnreadableError
from ..readers.formats import Document, Format, Page, broken_document
from ..readers.stream import SAMPLE_BYTES, Block, Stream
from .markup import read_wikitext
from .site import LinkKind, Site

OTHER_NAMESPACE_CHARACTERS = 1000  # Only this much is kept of a page that is not an article.
PROSE_MODELS = ("wikitext", "text", "markdown")  # The others are JSON, CSS, Lua and Wikibase items.
_PAGE_END = b"</page>"
# Old dumps mark a redirect only in its text, by a word of the wiki's language.
_REDIRECT = re.compile(r"\s*#\s*(\w+)\s*:?\s*\[\[([^\]|]+)")


@dataclass
class Dump(Format):
    site: Site

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        match = re.search(rb"(?s)<siteinfo>.*?</siteinfo>", stream.peek(SAMPLE_BYTES))
        try:
            info = ElementTree.fromstring(match[0] if match else "<siteinfo/>")
            namespaces = {
                namespace.text.lower(): int(namespace.attrib["key"])
                for namespace in info.iter("namespace")
                if namespace.text
            }
        except (ElementTree.ParseError, KeyError, ValueError) as error:
            raise UnreadableError(
                f"its <siteinfo> is damaged ({error}). Replace the file."
            ) from None
        site = Site(
            name=info.findtext("dbname") or info.findtext("base") or "",
            capitalises=info.findtext("case") != "case-sensitive",
            namespaces=namespaces,
        )
        return cls(site)

    def cut(self, data: bytes) -> int:
        end = data.rfind(_PAGE_END)
        return end + len(_PAGE_END) if end >= 0 else 0

    def parse(self, block: Block) -> Iterator[Document]:
        data = block.data
        line = block.line
        previous_start = 0
        starts = [page.start() for page in re.finditer(b"<page>", data)]
        for start, next_start in pairwise([*starts, len(data)]):
            line += data.count(b"\n", previous_start, start)
            previous_start = start
            end = data.find(_PAGE_END, start, next_start)
            is_closed = end >= 0
            xml = data[start : end + len(_PAGE_END) if is_closed else next_start]
            try:
                yield self._document(line, ElementTree.fromstring(xml))
            except ElementTree.ParseError as error:
                cause = str(error).partition(":")[0] if is_closed else "it is cut off"
                error_line = line + error.position[0] - 1 if is_closed else line
                reason = f"this page is not valid XML: {cause}. Replace the file."
                yield broken_document(error_line, xml, reason)
        tail = data[self.cut(data) :]
        if block.last and b"<page>" not in tail and b"</mediawiki>" not in tail:
            reason = "the dump is cut off: it does not end with </mediawiki>. Replace the file."
            yield broken_document(line + data.count(b"\n", previous_start), tail, reason)

    def _document(self, line: int, xml: ElementTree.Element) -> Document:
        """In a dump with histories, only a page's last revision is read."""
        title = xml.findtext("title") or ""
        revision = (xml.findall("revision") or [xml])[-1]
        wikitext = revision.findtext("text") or ""
        namespace = xml.findtext("ns") or str(self.site.namespace_of(title))
        content_model = revision.findtext("model") or "wikitext"
        redirect = _redirect_target(xml, wikitext)

        page = Page(self.site.name, self.site.title_of(title) or title)
        document = Document(line, id=xml.findtext("id") or title, text=b"", page=page)
        if namespace.strip() != "0":
            document.text = wikitext[:OTHER_NAMESPACE_CHARACTERS].encode()
            document.dropped = Split.OTHER_NAMESPACE
        elif content_model not in PROSE_MODELS:
            document.dropped = Split.NOT_TEXT
            document.detail = f"a {content_model} page"
        elif redirect is not None:
            if self.site.link_kind(redirect, has_label=False) is LinkKind.ARTICLE:
                page.redirect = self.site.title_of(redirect)
            document.dropped = Split.REDIRECT
            document.detail = f"to {redirect}"
        else:
            text, page.links = read_wikitext(wikitext, self.site, page.unknown_templates)
            document.text = text.encode()
        return document


def _redirect_target(xml: ElementTree.Element, wikitext: str) -> str | None:
    element = xml.find("redirect")
    in_text = _REDIRECT.match(wikitext[:1000])
    if element is not None:
        return element.get("title") or (in_text[2] if in_text else "")
    return in_text[2] if in_text and in_text[1].lower() == "redirect" else None
