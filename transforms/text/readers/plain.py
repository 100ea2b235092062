"""Plain text, whose documents are lines, paragraphs or the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from ....schemas.config.corpus import Reading
from .encodings import is_text
from .formats import Document, Format, broken_document
from .stream import SAMPLE_BYTES, Block, Stream

MEAN_PARAGRAPH_LINES = 50
_BLANK_LINES = re.compile(rb"\n\s*\n")
_WIDE_SPACE = re.compile(rb"(?:\s|\xc2\xa0|\xe2\x80[\x80-\x8b]|\xe3\x80\x80|\xef\xbb\xbf)*")
_UP_TO_A_BLANK_LINE = re.compile(rb"(?s).*\n[ \t]*\n")


@dataclass
class PlainText(Format):
    documents: str

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        if reading.documents != "auto":
            return cls(reading.documents)
        unit = "paragraph" if _has_paragraphs(stream.peek(SAMPLE_BYTES).strip()) else "line"
        notes.append(f"In plain text each {unit} is a document (corpus.documents).")
        return cls(unit)

    def cut(self, data: bytes) -> int:
        """A document that is longer than a block becomes several, so text has no limit."""
        paragraphs = self.documents != "line" and _UP_TO_A_BLANK_LINE.match(data)
        return paragraphs.end() if paragraphs else last_break(data)

    def parse(self, block: Block) -> Iterator[Document]:
        documents = split_documents(block.data, block.line, self.documents)
        if is_text(block.data):
            return documents
        return (d if is_text(d.text) else _locate_damage(d) for d in documents)


def split_documents(text: bytes, first_line: int, unit: str) -> Iterator[Document]:
    start, held = 0, []
    for number, line in enumerate(text.split(b"\n"), first_line):
        blank = not line or (not 32 < line[0] < 128 and _WIDE_SPACE.fullmatch(line))
        if unit == "line":
            if not blank:
                yield Document(number, None, line)
        elif not blank or (held and unit == "file"):
            start = start if held else number
            held.append(line)
        elif held:
            yield Document(start, None, b"\n".join(held))
            held = []
    if held:
        yield Document(start, None, b"\n".join(held).rstrip(b"\n"))


def last_break(data: bytes) -> int:
    """After the last line, or else the last word or the last whole character."""
    if end := data.rfind(b"\n") + 1 or data.rfind(b" ") + 1:
        return end
    ends = range(len(data) - 1, max(0, len(data) - 5), -1)
    return next((end for end in ends if data[end] & 0xC0 != 0x80), len(data))


def _has_paragraphs(sample: bytes) -> bool:
    """A stray blank line, such as under a title, does not make them."""
    paragraphs = _BLANK_LINES.split(sample)
    lines = sum(paragraph.count(b"\n") + 1 for paragraph in paragraphs)
    return len(paragraphs) > 1 and lines <= MEAN_PARAGRAPH_LINES * len(paragraphs)


def _locate_damage(document: Document) -> Document:
    good = next(n for n, line in enumerate(document.text.split(b"\n")) if not is_text(line))
    return broken_document(document.line + good, document.text, "")
