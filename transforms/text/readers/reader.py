"""From a file to documents. A format is a small module and a line in `FORMATS`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import orjson
from pydantic import TypeAdapter

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import Reading
from ....schemas.lazy import resolve
from ....schemas.plugins import is_reference
from ....schemas.storage.paths import locate
from .decoding import COMPRESSED_SUFFIXES, Decoder, Unreadable
from .formats import Document, Format
from .json_files import starts_with_a_record
from .stream import SAMPLE_BYTES, Block, Stream
from .user_reader import json_lines_of

# By name: the class, and the suffixes.
FORMATS = {
    "text": (".plain:PlainText", ""),
    "markdown": (".pages:Markdown", ".md .markdown"),
    "html": (".pages:Html", ".html .htm .xhtml"),
    "json": (".json_files:Json", ".json .jsonl .ndjson"),
    "csv": (".tabular.delimited:Csv", ".csv"),
    "tsv": (".tabular.delimited:Tsv", ".tsv .tab"),
    "parquet": (".tabular.columnar:Columnar", ".parquet .pq"),
    "arrow": (".tabular.columnar:Columnar", ".arrow .arrows .feather .ipc"),
    "tagged": (".wrapped:Tagged", ""),
    "wet": (".wrapped:Wet", ".wet"),
    "subtitles": (".subtitles:Subtitles", ".srt .vtt"),
    "mediawiki": ("..wiki.dump:Dump", ""),
}
_BY_SUFFIX = {suffix: name for name, (_, known) in FORMATS.items() for suffix in known.split()}
# These hold no prose, so a folder may have them.
NON_TEXT_SUFFIXES = set(
    ".png .jpg .jpeg .gif .webp .svg .ico .bmp .tif .tiff .mp3 .wav .mp4 .mov .webm .woff .woff2 "
    ".ttf .otf .css .js .crc .ds_store thumbs.db desktop.ini".split()
)
# These hold text that is out of reach. Taken as plain text, they would teach a model their markup.
UNSUPPORTED_SUFFIXES = set(
    ".pdf .doc .docx .odt .rtf .epub .xls .xlsx .ods .pptx .zip .7z .rar .tar .tgz".split()
)
COLUMNAR_MAGIC = (b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff")
_MARKUP = re.compile(
    rb"(?is)\s*(?:<\?xml[^>]*>\s*)?(?><!--.*?-->\s*)*<(mediawiki|!doctype html|html)[\s>]"
)
_TAGGED = re.compile(rb"(?i)\s*<doc(?:\s[^\n]*)?>[ \t]*[\n<]")


class Reader:
    """One file. `notes` says what was chosen unasked. What cannot be read comes as `broken`."""

    def __init__(self, path: str, reading: Reading, span: range | None = None, line: int = 1):
        """Of JSON lines, a `span` of bytes may be read, which starts with that `line`."""
        self.path, self._reading, self._span, self._line = path, reading, span, line
        self.notes: list[str] = []
        self.name = reading.format
        self.format: Format | None = None  # known once the first block has come

    def __iter__(self) -> Iterator[Document]:
        for block in self.blocks():
            if isinstance(block, Document):
                yield block
            elif self.format:
                yield from self.format.parse(block)

    def blocks(self) -> Iterator[Block | Document]:
        """The last may be a document that stands for the file, or for what was left of it."""
        place, reading = locate(self.path), self._reading
        span = self._span
        head = Decoder(self.path, reading.encoding, self.notes, span and range(span.stop))
        stream = Stream(head)
        try:
            if is_reference(self.name):
                stream, span = Stream(json_lines_of(self.name, place)), None
                self.name = "json"
            elif self.name == "auto":
                if {suffix := suffix_of(place.name), place.name.lower()} & NON_TEXT_SUFFIXES:
                    yield Document(1, None, b"", Split.NOT_TEXT, f"a {suffix} file")
                    return
                self.name = format_by_suffix(place.name) or _by_content(
                    stream, head, suffix, reading
                )
            kind = _class_of(self.name)
            if hasattr(kind, "open"):
                self.format, blocks = kind.open(place, reading, self.notes)
            else:
                self.format = kind.detect(stream, reading, self.notes)
                if span and span.start:  # the file's start has told how to read it
                    stream = Stream(Decoder(self.path, head.encoding, self.notes, span))
                    stream.line = self._line
                blocks = stream.blocks(self.format.cut)  # pyright: ignore
            yield from blocks
        except Unreadable as error:
            yield Document(stream.line, None, b"", Split.BROKEN, str(error))

    @property
    def unit(self) -> str:
        """What a document's `line` counts."""
        if is_reference(self._reading.format):
            return "record"
        name = format_by_suffix(self.path) if self.name == "auto" else self.name
        return _class_of(name or "text").unit

    def layout(self) -> str:
        """All that another worker needs to parse a block."""
        return orjson.dumps([self.name, self.format]).decode()


def format_of(layout: bytes) -> Format:
    name, fields = orjson.loads(layout)
    return TypeAdapter(_class_of(name)).validate_python(fields)


@cache
def _class_of(name: str) -> Any:
    return resolve(FORMATS[name][0], __package__)


def format_by_suffix(name: str) -> str | None:
    return _BY_SUFFIX.get(suffix_of(name))


def suffix_of(name: str) -> str:
    stem, dot, suffix = name.lower().rpartition(".")
    return suffix_of(stem) if dot + suffix in COMPRESSED_SUFFIXES else dot and dot + suffix


def _by_content(stream: Stream, decoder: Decoder, suffix: str, reading: Reading) -> str:
    """Files of records may have no telling suffix, as a Spark job's part-00000 has none."""
    head = stream.peek(SAMPLE_BYTES)
    if suffix in UNSUPPORTED_SUFFIXES or head.startswith(b"%PDF-"):
        raise Unreadable(
            f"textmill does not read {suffix if suffix in UNREAD else '.pdf'} files. Unpack it or "
            "export its text, or leave it out."
        )
    if markup := _MARKUP.match(head, 0, 4096):
        return "mediawiki" if markup[1] == b"mediawiki" else "html"
    if _TAGGED.match(head, 0, 4096):
        return "tagged"
    if head.startswith(b"WARC/1."):
        return "wet"
    if suffix == ".xml":
        raise Unreadable(
            "this XML is no MediaWiki dump. Set corpus.format to html to take all of its text."
        )
    if decoder.magic.startswith(COLUMNAR_MAGIC):
        return "parquet"
    if head.count(b"\0") > 2 + len(head) // 1000:
        raise Unreadable(
            "this is not a text file. Leave it out, or set corpus.format or corpus.encoding."
        )
    return "json" if reading.documents == "auto" and starts_with_a_record(head) else "text"
