"""Plain text in which each document has a wrapper: a <doc> element, or a WARC record's header."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Self

from .....schemas.config.corpus import ReadOptions
from ..encodings import is_text
from ..formats import Document, Format, broken_document
from ..stream import Block, Stream
from .pages import visible_text
from .plain import split_documents

_DOC = re.compile(rb"(?is)<doc((?:\s(?:[^>\"\n]|\"[^\n]*?\"(?=[\s>]))*+)?)>(.*)</doc>(.*)")
_ID = re.compile(rb"""(?i)\b(?:doc)?id=["']?([^"'\s>]+)""")
_ID_ELEMENT = re.compile(rb"(?i)<(?:docno|docid)>\s*([^<]*?)\s*</")
# In the collections of TREC, the LDC and Sogou, these elements hold metadata and not text.
_METADATA = re.compile(
    rb"(?is)<(docno|docid|docoldno|dochdr|doctype|fileid|url|date_time|end_time)\b[^>]*>.*?</\1>"
)
_ELEMENT = re.compile(rb"\s*<(\w+)[^<>]*>")
_BLOCK_TAG = re.compile(
    rb"(?i)<(/?)(?:text|head|headline|hl|dateline|seg|content\w*)(?:\s[^<>]*)?>"
)
_WARC_FIELD = re.compile(rb"(?m)^WARC-([\w-]+): *(.*)")


@dataclass
class Wrapped(Format):
    documents: str

    opening: ClassVar[re.Pattern[bytes]]

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        return cls(reading.documents)

    def cut(self, data: bytes) -> int:
        return max((match.start() for match in self.opening.finditer(data)), default=0)

    def parse(self, block: Block) -> Iterator[Document]:
        data = block.data
        line = block.line
        starts = sorted({0, *(match.start() for match in self.opening.finditer(data))})
        for start, end in pairwise([*starts, len(data)]):
            record = data[start:end]
            if not is_text(record):
                yield broken_document(line, record, reason="")
            elif record.strip():
                try:
                    yield from self._documents(line, record)
                except ValueError as error:
                    yield broken_document(line, record, error)
            line += record.count(b"\n")

    def _documents(self, line: int, record: bytes) -> Iterator[Document]:
        for id, text in self.unwrap(record):
            if self.documents in ("line", "paragraph"):
                yield from split_documents(text, line + 1, self.documents)
            else:
                yield Document(line, id.decode() if id else None, text)

    def unwrap(self, record: bytes) -> Iterator[tuple[bytes | None, bytes]]:
        """Yields the record's id and text, unless it has no text. Raises ValueError if broken."""
        raise NotImplementedError


@dataclass
class Tagged(Wrapped):
    """<doc> elements, as in WikiExtractor's output and in the SGML of TREC and Gigaword."""

    opening = re.compile(rb"(?im)(?:^|(?<=</doc>))[ \t]*<doc[\s>]")

    def unwrap(self, record: bytes) -> Iterator[tuple[bytes | None, bytes]]:
        match = _DOC.fullmatch(record.strip())
        if not match or match[3]:
            raise ValueError(
                "a <doc> is not closed, or text stands outside one. Mend the file, or set "
                "corpus.format to text."
            )
        attributes, body = match.group(1, 2)
        id_match = _ID.search(attributes) or _ID_ELEMENT.search(body)
        first_element = _ELEMENT.match(body)
        is_markup = first_element and b"</%s>" % first_element[1] in body
        if is_markup:
            html = _BLOCK_TAG.sub(rb"<\1p>", _METADATA.sub(b"", body))
            text = visible_text(html.decode()).encode()
        else:
            text = body.strip()
            text = text.replace(b"&lt;", b"<").replace(b"&gt;", b">").replace(b"&amp;", b"&")
        yield (id_match[1] if id_match else None), text


@dataclass
class Wet(Wrapped):
    """Common Crawl's extracted text."""

    opening = re.compile(rb"(?m)^WARC/1\.[01]\n(?=[\w-]+: )")

    def unwrap(self, record: bytes) -> Iterator[tuple[bytes | None, bytes]]:
        header, _, body = record.partition(b"\n\n")
        fields = dict(_WARC_FIELD.findall(header))
        if fields.get(b"Type") == b"conversion":
            yield fields.get(b"Target-URI"), body.strip()
        elif fields.get(b"Type") != b"warcinfo":
            raise ValueError("this WARC record is not extracted text. Use the crawl's WET files.")
