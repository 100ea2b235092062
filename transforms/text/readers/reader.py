"""Reads one file as documents, or as blocks that other workers parse."""

from collections.abc import Iterator

import orjson
from pydantic import TypeAdapter

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import ReadOptions
from ....schemas.plugins import is_reference
from ....schemas.storage.paths import locate
from .decoding import Decoder, UnreadableError
from .formats import BinaryFormat, Document, Format
from .registry import (
    format_by_content,
    format_by_suffix,
    format_class,
    is_not_text,
    require_library,
    suffix_of,
)
from .stream import Block, Stream
from .user_reader import json_lines_of


class Reader:
    """Iterates over a file's documents. What cannot be read is yielded as a broken document.

    `notes` collects the choices that were made automatically, for the user to see.
    """

    def __init__(self, path: str, reading: ReadOptions, span: range | None = None, line: int = 1):
        """JSON lines can be read in part: `span` is a range of bytes that starts on `line`."""
        self.path = path
        self.notes: list[str] = []
        self.name = reading.format
        self.format: Format | None = None  # This is set before the first block is yielded.
        self._reading = reading
        self._span = span
        self._first_line = line

    def __iter__(self) -> Iterator[Document]:
        for block in self.blocks():
            if isinstance(block, Document):
                yield block
            elif self.format:
                yield from self.format.parse(block)

    def blocks(self) -> Iterator[Block | Document]:
        """The last item may be a dropped document that stands for the file, or the rest of it."""
        path = locate(self.path)
        reading = self._reading
        span = self._span
        # The layout is detected at the start of the file, even if only a later span is read.
        from_start = range(span.stop) if span else None
        decoder = Decoder(self.path, reading.encoding, self.notes, from_start)
        stream = Stream(decoder)
        try:
            if is_reference(self.name):
                stream = Stream(json_lines_of(self.name, path))
                span = None
                self.name = "json"
            elif format_by_suffix(path.name) == "archive":  # Any `format` is that of its files.
                self.name = "archive"
            elif self.name == "auto":
                suffix = suffix_of(path.name)
                if is_not_text(path.name):
                    yield Document(1, None, b"", dropped=Split.NOT_TEXT, detail=f"a {suffix} file")
                    return
                by_suffix = format_by_suffix(path.name)
                self.name = by_suffix or format_by_content(stream, decoder, suffix, reading)

            require_library(self.name, self.path)
            format_type = format_class(self.name)
            if issubclass(format_type, BinaryFormat):
                self.format, blocks = format_type.open(path, reading, self.notes)
            else:
                self.format = format_type.detect(stream, reading, self.notes)
                if span and span.start:
                    stream = Stream(Decoder(self.path, decoder.encoding, self.notes, span))
                    stream.line = self._first_line
                    stream.offset = span.start
                blocks = stream.blocks(self.format.cut)
            yield from blocks
        except UnreadableError as error:
            yield Document(stream.line, None, b"", dropped=Split.BROKEN, detail=str(error))

    @property
    def unit(self) -> str:
        """What a document's `line` counts: lines, rows or records."""
        if is_reference(self._reading.format):
            return "record"
        name = format_by_suffix(self.path) if self.name == "auto" else self.name
        require_library(name or "text", self.path)
        return format_class(name or "text").unit

    def layout(self) -> str:
        """The detected format as JSON, which is all that another worker needs to parse a block."""
        return orjson.dumps([self.name, self.format]).decode()


def format_of(layout: bytes) -> Format:
    """The inverse of `Reader.layout`."""
    name, fields = orjson.loads(layout)
    return TypeAdapter(format_class(name)).validate_python(fields)
