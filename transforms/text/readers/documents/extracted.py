"""What the formats of this package share. Their blocks hold finished documents, as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from .....schemas.arrow.tables import Split
from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location
from .. import stream
from ..decoding import RECORD_BYTES, UnreadableError, unpacked_copy
from ..formats import BinaryFormat, Document
from ..isolation import isolated
from ..prose.plain import split_documents
from ..stream import Block

_DOCUMENTS = TypeAdapter(list[Document])


@dataclass
class Extracted(BinaryFormat):
    unit = "record"

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        """If it raises an `UnreadableError`, the documents that came before are kept."""
        raise NotImplementedError

    @classmethod
    def open(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> tuple[Self, Iterator[Block]]:
        return cls(), _blocks(cls.documents(path, reading, notes))

    def parse(self, block: Block) -> Iterator[Document]:
        return iter(_DOCUMENTS.validate_json(block.data))


@dataclass
class WholeFile(Extracted):
    """A file that holds one text."""

    unit = "line"

    @staticmethod
    def text_of(path: Path) -> str:
        """It runs in a process of its own. Blank lines divide the paragraphs."""
        raise NotImplementedError

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        with unpacked_copy(path) as copy:
            text = isolated(cls.text_of, copy, size=copy.stat().st_size)
        if not text:
            notes.append(f"{path} has no text. If it is a scan, run OCR on it.")
            yield Document(1, None, b"", Split.NOT_TEXT, "a scan, or a file with no text")
        unit = "file" if reading.documents == "auto" else reading.documents
        yield from split_documents(as_utf8(text), 1, unit)


def as_utf8(text: str) -> bytes:
    return text.replace("\0", "").encode(errors="replace")


def _blocks(documents: Iterator[Document]) -> Iterator[Block]:
    pending: list[Document] = []
    size = line = 0
    try:
        for document in documents:
            pending.append(document)
            size += len(document.text) + RECORD_BYTES
            line = document.line
            if size >= stream.BLOCK_BYTES:
                yield Block(pending[0].line, _DOCUMENTS.dump_json(pending), last=False)
                pending, size = [], 0
    except UnreadableError as error:
        pending.append(Document(line + 1, None, b"", Split.BROKEN, str(error)))
    yield Block(pending[0].line if pending else line, _DOCUMENTS.dump_json(pending), last=True)
