"""Web pages without their menus, footers and advertisements, as trafilatura judges them."""

from collections.abc import Iterator
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from warcio.archiveiterator import ArchiveIterator
from warcio.exceptions import ArchiveLoadFailed

from .....schemas.arrow.tables import Split
from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location
from ..decoding import UnreadableError, as_file, decompressed
from ..encodings import decoded
from ..formats import Document, broken_document
from ..isolation import isolated
from .extracted import Extracted, WholeFile, as_utf8
from .markup import SKIP, prose_of

MAX_PAGE_BYTES = 16 << 20
_HTML_TYPES = ("text/html", "application/xhtml+xml")


@dataclass
class WebPage(WholeFile):
    @staticmethod
    def text_of(path: Path) -> str:
        return _main_text(path.read_bytes(), charset=None)


@dataclass
class Warc(Extracted):
    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        try:
            for number, record in enumerate(ArchiveIterator(as_file(decompressed(path))), 1):
                if record.rec_type in ("response", "resource", "conversion"):
                    yield _document(number, record)
        except ArchiveLoadFailed:
            raise UnreadableError("this is no WARC record. Replace the file.") from None


def _document(number: int, record: Any) -> Document:
    url = record.rec_headers.get_header("WARC-Target-URI")
    header = Message()
    header["content-type"] = (record.http_headers or record.rec_headers).get_header(
        "Content-Type", ""
    )
    kind, charset = header.get_content_type(), header.get_content_charset()
    status = record.http_headers.get_statuscode() if record.http_headers else "200"
    is_wanted = kind in _HTML_TYPES or record.rec_type == "conversion"
    if status != "200" or not is_wanted:
        detail = f"a page of the type {kind}" if status == "200" else f"the status {status}"
        return Document(number, url, b"", Split.NOT_TEXT, detail)
    content = record.content_stream().read(MAX_PAGE_BYTES + 1)
    if len(content) > MAX_PAGE_BYTES:
        return Document(number, url, b"", Split.TOO_LONG, f"over {MAX_PAGE_BYTES >> 20} MB")
    record.raw_stream.read()
    if record.raw_stream.limit:
        raise UnreadableError("this record is cut off. Replace the file.")
    if kind not in _HTML_TYPES:
        return Document(number, url, as_utf8(decoded(content, charset).strip()))
    try:
        text = isolated(_main_text, content, charset, size=len(content))
    except UnreadableError as error:
        return broken_document(number, b"", error)
    return Document(number, url, as_utf8(text))


def _main_text(page: bytes, charset: str | None) -> str:
    from trafilatura import bare_extraction

    found: Any = bare_extraction(decoded(page, charset), include_comments=False)
    names = dict.fromkeys(["p", "head", "quote", "list"], "p")
    names |= {"item": "li", "lb": "br", "row": "tr", "cell": "td", "table": "table", "del": SKIP}
    return prose_of(found.body, names) if found else ""
