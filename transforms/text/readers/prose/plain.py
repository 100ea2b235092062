"""Plain text, whose documents are lines, paragraphs or the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from .....schemas.config.corpus import ReadOptions
from ..encodings import first_invalid_line, is_text
from ..formats import Document, Format, broken_document
from ..stream import SAMPLE_BYTES, Block, Stream, lines_of

MAX_MEAN_PARAGRAPH_LINES = 50
_BLANK_LINES = re.compile(rb"\n\s*\n")
_WIDE_SPACE = re.compile(rb"(?:\s|\xc2\xa0|\xe2\x80[\x80-\x8b]|\xe3\x80\x80|\xef\xbb\xbf)*")
_UP_TO_A_BLANK_LINE = re.compile(rb"(?s).*\n[ \t]*\n")


@dataclass
class PlainText(Format):
    documents: str

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        if reading.documents != "auto":
            return cls(reading.documents)
        unit = "paragraph" if _has_paragraphs(stream.peek(SAMPLE_BYTES).strip()) else "line"
        notes.append(f"In plain text each {unit} is a document (corpus.documents).")
        return cls(unit)

    def cut(self, data: bytes) -> int:
        """A document that is longer than a block becomes several, so there is no length limit."""
        if self.documents != "line" and (paragraphs := _UP_TO_A_BLANK_LINE.match(data)):
            return paragraphs.end()
        return last_break(data)

    def parse(self, block: Block) -> Iterator[Document]:
        documents = split_documents(block.data, block.line, self.documents)
        return documents if is_text(block.data) else map(_check_encoding, documents)


def split_documents(text: bytes, first_line: int, unit: str) -> Iterator[Document]:
    """Yields a document for each `unit`, which is `line`, `paragraph` or `file`."""
    start = 0
    lines: list[bytes] = []
    for number, line in enumerate(lines_of(text), first_line):
        # Most lines start with visible ASCII, and need no regular expression.
        is_blank = not line or (not 32 < line[0] < 128 and _WIDE_SPACE.fullmatch(line))
        if unit == "line":
            if not is_blank:
                yield Document(number, None, line)
        elif not is_blank or (lines and unit == "file"):
            if not lines:
                start = number
            lines.append(line)
        elif lines:
            yield Document(start, None, b"\n".join(lines))
            lines = []
    if lines:
        yield Document(start, None, b"\n".join(lines).rstrip(b"\n"))


def last_break(data: bytes) -> int:
    """The offset after the last line, or else after the last word or the last whole character."""
    for separator in (b"\n", b" "):
        if end := data.rfind(separator) + 1:
            return end
    for end in range(len(data) - 1, max(0, len(data) - 5), -1):
        is_continuation_byte = data[end] & 0xC0 == 0x80
        if not is_continuation_byte:
            return end
    return len(data)


def _has_paragraphs(sample: bytes) -> bool:
    """A stray blank line, such as one under a title, is not enough."""
    paragraphs = _BLANK_LINES.split(sample)
    line_count = sum(paragraph.count(b"\n") + 1 for paragraph in paragraphs)
    return len(paragraphs) > 1 and line_count <= MAX_MEAN_PARAGRAPH_LINES * len(paragraphs)


def _check_encoding(document: Document) -> Document:
    if is_text(document.text):
        return document
    index, _ = first_invalid_line(document.text)
    return broken_document(document.line + index, document.text, reason="")
