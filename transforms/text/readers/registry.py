"""The table of file formats, and how a file's format is detected from its name or content."""

import re
from functools import cache
from typing import NamedTuple

from ....schemas.config.corpus import ReadOptions
from ....schemas.extras import require_extra
from ....schemas.lazy import resolve
from .decoding import COMPRESSED_SUFFIXES, Decoder, UnreadableError
from .formats import Format
from .json.layouts import starts_with_a_record
from .stream import SAMPLE_BYTES, Stream


class FormatEntry(NamedTuple):
    reader: str  # The `module:Class` of a Format, which is imported when a file first needs it.
    suffixes: tuple[str, ...] = ()
    library: str = ""  # The module of the extra `documents` that it needs.


FORMATS = {
    "text": FormatEntry(reader=".prose.plain:PlainText"),
    "markdown": FormatEntry(reader=".prose.pages:Markdown", suffixes=(".md", ".markdown")),
    "html": FormatEntry(reader=".prose.pages:Html", suffixes=(".html", ".htm", ".xhtml")),
    "json": FormatEntry(reader=".json.reader:Json", suffixes=(".json", ".jsonl", ".ndjson")),
    "csv": FormatEntry(reader=".tabular.delimited:Csv", suffixes=(".csv",)),
    "tsv": FormatEntry(reader=".tabular.delimited:Tsv", suffixes=(".tsv", ".tab")),
    "parquet": FormatEntry(reader=".tabular.columnar:Columnar", suffixes=(".parquet", ".pq")),
    "arrow": FormatEntry(
        reader=".tabular.columnar:Columnar", suffixes=(".arrow", ".arrows", ".feather", ".ipc")
    ),
    "tagged": FormatEntry(reader=".prose.wrapped:Tagged"),
    "wet": FormatEntry(reader=".prose.wrapped:Wet", suffixes=(".wet",)),
    "subtitles": FormatEntry(reader=".prose.subtitles:Subtitles", suffixes=(".srt", ".vtt")),
    "mediawiki": FormatEntry(reader="..wiki.dump:Dump"),
    "pdf": FormatEntry(".documents.office:Pdf", (".pdf",), library="pypdfium2"),
    "docx": FormatEntry(".documents.office:Docx", (".docx", ".docm"), library="mammoth"),
    "pptx": FormatEntry(".documents.office:Pptx", (".pptx",), library="pptx"),
    "odt": FormatEntry(".documents.office:Odt", (".odt", ".odp")),
    "epub": FormatEntry(".documents.office:Epub", (".epub",)),
    "xlsx": FormatEntry(
        ".documents.spreadsheets:Spreadsheet",
        (".xlsx", ".xlsm", ".xls", ".ods"),
        library="python_calamine",
    ),
    "eml": FormatEntry(".documents.mail:Eml", (".eml",)),
    "mbox": FormatEntry(".documents.mail:Mbox", (".mbox",)),
    "warc": FormatEntry(".documents.web:Warc", (".warc",), library="trafilatura"),
    "webpage": FormatEntry(".documents.web:WebPage", library="trafilatura"),
    "xml": FormatEntry(".documents.xml_records:Xml", (".nxml",)),
    "archive": FormatEntry(".documents.archives:Archive", (".zip", ".tar", ".tgz")),
}
_FORMAT_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes}

# These files hold no prose, so they are skipped without an error. Two are whole file names.
NON_TEXT_SUFFIXES = set(
    ".png .jpg .jpeg .gif .webp .svg .ico .bmp .tif .tiff .mp3 .wav .mp4 .mov .webm .woff .woff2 "
    ".ttf .otf .css .js .crc .ds_store thumbs.db desktop.ini".split()
)
# These hold text that we cannot extract. Read as plain text, they would teach a model their markup.
UNSUPPORTED_SUFFIXES = set(".doc .rtf .ppt .msg .pst .7z .rar".split())
# These hold neither lines of text nor a table.
OPAQUE_SUFFIXES = UNSUPPORTED_SUFFIXES.union(
    *(FORMATS[name].suffixes for name in ("pdf", "docx", "pptx", "odt", "epub", "xlsx", "archive"))
)
COLUMNAR_MAGIC = (b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")
_MARKUP = re.compile(
    rb"(?is)\s*(?:<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(mediawiki|!doctype html|html)[\s>]"
)
_TAGGED = re.compile(rb"(?i)\s*<doc(?:\s[^\n]*)?>[ \t]*[\n<]")


@cache
def format_class(name: str) -> type[Format]:
    return resolve(FORMATS[name].reader, __package__)


def require_library(name: str, path: str) -> None:
    if library := FORMATS[name].library:
        require_extra("documents", library, path)


def is_not_text(name: str) -> bool:
    """Office programs keep a lock file beside an open document, with the same suffix."""
    is_lock = name.startswith("~$")
    return is_lock or suffix_of(name) in NON_TEXT_SUFFIXES or name.lower() in NON_TEXT_SUFFIXES


def suffix_of(name: str) -> str:
    """The suffix in lower case, ignoring compression: `.csv` for `a.CSV.gz`. It may be empty."""
    stem, dot, extension = name.lower().rpartition(".")
    if not dot:
        return ""
    suffix = dot + extension
    return suffix_of(stem) if suffix in COMPRESSED_SUFFIXES else suffix


def format_by_suffix(name: str) -> str | None:
    return _FORMAT_BY_SUFFIX.get(suffix_of(name))


def format_by_content(stream: Stream, decoder: Decoder, suffix: str, reading: ReadOptions) -> str:
    """Detects the format of a file whose suffix names none, such as a Spark job's part-00000."""
    head = stream.peek(SAMPLE_BYTES)
    if suffix in UNSUPPORTED_SUFFIXES:
        raise UnreadableError(
            f"textmill does not read {suffix} files. Unpack it or export its text, or leave it out."
        )
    if decoder.magic.startswith(b"%PDF-"):
        return "pdf"
    if markup := _MARKUP.match(head, 0, 4096):
        return "mediawiki" if markup[1] == b"mediawiki" else "html"
    if _TAGGED.match(head, 0, 4096):
        return "tagged"
    if head.startswith(b"WARC/1."):
        return "wet" if b"\nWARC-Type: conversion" in head else "warc"
    if suffix == ".xml":
        return "xml"
    if decoder.magic.startswith(COLUMNAR_MAGIC):
        return "parquet"
    if head.count(b"\0") > 2 + len(head) // 1000:
        raise UnreadableError(
            "this is not a text file. Leave it out, or set corpus.format or corpus.encoding."
        )
    return "json" if reading.documents == "auto" and starts_with_a_record(head) else "text"
