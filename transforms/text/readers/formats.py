"""The interface of a file format, and the documents that it yields."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self

from ....schemas.arrow.tables import Split
from ....schemas.config.corpus import ReadOptions
from ....schemas.storage.paths import Location
from .encodings import encoding_advice, is_text
from .stream import Block, Stream

MAX_BROKEN_BYTES = 1 << 16  # Only this much of a broken record is kept to show to the user.


class WikiLink(NamedTuple):
    char_start: int
    char_end: int
    target: str


@dataclass(slots=True)
class Page:
    """The metadata of a wiki page."""

    wiki: str
    title: str
    redirect: str | None = None
    links: list[WikiLink] = field(default_factory=list)
    unknown_templates: Counter[str] = field(default_factory=Counter)


@dataclass(slots=True)
class Document:
    line: int  # This is the number of its first line, or of its row.
    id: str | None
    text: bytes  # This is UTF-8, and is empty for a blank document.
    dropped: Split | None = None
    detail: str | None = None
    page: Page | None = None


class BareTexts(NamedTuple):
    """Whole documents that have no id or other field. Lists cost far less than their objects."""

    lines: list[int]
    texts: list[bytes]


def broken_document(line: int, record: bytes, reason: object) -> Document:
    """Stands for a record that cannot be read. An encoding error overrides `reason`."""
    kept = record[:MAX_BROKEN_BYTES]
    detail = str(reason) if is_text(record) else encoding_advice(kept)
    text = kept.decode(errors="replace").encode()
    return Document(line, None, text, dropped=Split.BROKEN, detail=detail)


@dataclass
class Format:
    """The layout of one file. Its fields are plain data, since other workers get them as JSON."""

    unit: ClassVar[str] = "line"

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        """Inspects the start of the stream, and consumes whatever precedes the first record."""
        raise NotImplementedError

    def cut(self, data: bytes) -> int:
        """The offset at which the last whole record ends, or 0 if there is none."""
        return data.rfind(b"\n") + 1

    def parse(self, block: Block) -> Iterator[Document]:
        raise NotImplementedError

    def bare_texts(self, block: Block) -> BareTexts | None:
        """The documents that `parse` yields, if the format can give them in this form."""
        return None


@dataclass
class BinaryFormat(Format):
    """A format that is not text. It opens the file itself, so `detect` and `cut` are not used."""

    @classmethod
    def open(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> tuple[Self, Iterator[Block]]:
        raise NotImplementedError
