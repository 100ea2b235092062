"""Plain text, whose documents are lines, paragraphs or the file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Self

from .....schemas.config.corpus import ReadOptions
from ..encodings import first_invalid_line, is_text
from ..formats import BareTexts, Document, Format, broken_document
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

    def bare_texts(self, block: Block) -> BareTexts | None:
        return _split(block.data, block.line, self.documents) if is_text(block.data) else None


def split_documents(text: bytes, first_line: int, unit: str) -> Iterator[Document]:
    """Yields a document for each `unit`, which is `line`, `paragraph` or `file`."""
    lines, texts = _split(text, first_line, unit)
    return map(Document, lines, repeat(None), texts)


def _split(text: bytes, first_line: int, unit: str) -> BareTexts:
    lines = lines_of(text)
    # Most lines start with visible ASCII, and need no regular expression.
    filled = [
        index
        for index, line in enumerate(lines)
        if line and (32 < line[0] < 128 or not _WIDE_SPACE.fullmatch(line))
    ]
    if unit == "line" or not filled:
        starts = filled
        texts = [lines[index] for index in filled]
    elif unit == "file":
        starts = filled[:1]
        texts = [b"\n".join(lines[starts[0] :]).rstrip(b"\n")]
    else:
        gaps = [(last, start) for last, start in pairwise(filled) if start > last + 1]
        starts = [filled[0], *(start for _, start in gaps)]
        lasts = [*(last for last, _ in gaps), filled[-1]]
        spans = zip(starts, lasts, strict=True)
        texts = [b"\n".join(lines[start : last + 1]) for start, last in spans]
    return BareTexts([first_line + start for start in starts], texts)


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
