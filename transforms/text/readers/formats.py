"""What a format must offer, and the documents that it gives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import Reading
from .encodings import encoding_advice, is_text
from .stream import Block, Stream

MAX_BROKEN_BYTES = 1 << 16


class Link(NamedTuple):
    char_start: int
    char_end: int
    target: str


@dataclass(slots=True)
class Page:
    """What a wiki's page has beside its text."""

    wiki: str
    title: str
    redirect: str | None = None
    links: list[Link] = field(default_factory=list)
    unknown_templates: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class Document:
    """`line` is the first, or a row's number. `text` is UTF-8, and empty if it is blank."""

    line: int
    id: str | None
    text: bytes
    dropped: Split | None = None
    detail: str | None = None
    page: Page | None = None


def broken_document(line: int, record: bytes, why: object) -> Document:
    """A record that cannot be read. If it is not even text, that is the cause."""
    kept = record[:MAX_BROKEN_BYTES]
    why = why if is_text(record) else encoding_advice(kept)
    return Document(line, None, kept.decode(errors="replace").encode(), Split.BROKEN, str(why))


@dataclass
class Format:
    """The layout of one file. Its fields are plain data, so that other workers can be sent it."""

    unit: ClassVar[str] = "line"

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        """Looks at the start, and takes from the stream whatever precedes the first record."""
        raise NotImplementedError

    def cut(self, data: bytes) -> int:
        """Where the last whole record ends, or 0."""
        return data.rfind(b"\n") + 1

    def parse(self, block: Block) -> Iterator[Document]:
        raise NotImplementedError
