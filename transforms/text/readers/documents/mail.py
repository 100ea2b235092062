"""Reads mail as its subject and its body. Addresses, other headers and attachments are left out."""

import email
import email.policy
import mailbox
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location
from ..decoding import UnreadableError, unpacked_copy
from ..encodings import decoded
from ..formats import Document, broken_document
from ..isolation import isolated
from ..prose.pages import visible_text
from .extracted import Extracted, as_utf8


@dataclass
class Eml(Extracted):
    unit = "message"

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        with unpacked_copy(path) as copy:
            yield _document(1, copy.read_bytes())


@dataclass
class Mbox(Extracted):
    unit = "message"

    @classmethod
    def documents(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> Iterator[Document]:
        with unpacked_copy(path) as copy, closing(mailbox.mbox(copy)) as box:
            if not box and copy.stat().st_size:
                raise UnreadableError("no line starts with `From `, so this is no mbox. Rename it.")
            for number, key in enumerate(box.iterkeys(), 1):
                yield _document(number, box.get_bytes(key))


def _document(number: int, message: bytes) -> Document:
    try:
        id, text = isolated(_id_and_text, message, size=len(message))
    except UnreadableError as error:
        return broken_document(number, b"", error)
    return Document(number, id, text)


def _id_and_text(data: bytes) -> tuple[str | None, bytes]:
    message = email.message_from_bytes(
        data.lstrip(b"\xef\xbb\xbf\r\n"), policy=email.policy.default
    )
    texts = [str(message.get("subject", ""))]
    for kind in ("plain", "html"):
        if part := message.get_body((kind,)):
            payload = part.get_payload(decode=True)
            assert isinstance(payload, bytes)
            body = decoded(payload, part.get_content_charset()).replace("\r\n", "\n")
            if body.strip():
                texts.append(visible_text(body) if kind == "html" else body)
                break
    id = {name.lower(): value for name, value in message.raw_items()}.get("message-id", "")
    text = "\n\n".join(filter(None, map(str.strip, texts)))
    return as_utf8(id).decode().strip("<> \t\r\n") or None, as_utf8(text)
