"""From a file's bytes to UTF-8 with plain line ends.

Bytes that are not text are passed on as invalid UTF-8, so that only their own record is lost.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....schemas.errors import TextmillError
from ....schemas.storage.paths import Location, Url, locate
from .encodings import detect_encoding, is_text, why_not_text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_BYTES = 1 << 20
REQUEST_BYTES = 16 << 20
# Past its first UNCHECKED_BYTES bytes, an archive may hold this many times its own size.
MAX_COMPRESSION_RATIO, UNCHECKED_BYTES = 500, 64 << 20
# Each line or row counts for so many more bytes, since it may become a document of its own.
RECORD_BYTES = 64
COMPRESSED_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd"}

_LONG_WINDOWS: Any = {zstd.DecompressionParameter.window_log_max: 31}
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda raw: zstd.open(raw, options=_LONG_WINDOWS),
}
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)

codecs.register_error("textmill.invalid", lambda error: ("\udcff", error.end))  # pyright: ignore


class Unreadable(Exception):
    """The file, or the rest of it, cannot be read. The message gives the cause and the remedy."""


class Decoder:
    """Iterates over a file's text, a little at a time. `notes` says what it chose by itself."""

    def __init__(self, path: str, encoding: str, notes: list[str], span: range | None = None):
        """Only a plain file on a disk can have a `span` of bytes."""
        self._place, self._notes, self._span = locate(path), notes, span
        self.encoding = encoding  # `auto` until it is known
        self.magic = b""  # the first bytes as they are stored, once they have been read

    def __iter__(self) -> Iterator[bytes]:
        first, after_return = True, False
        for text in filter(None, self._as_utf8()):
            if first:
                text, first = text.removeprefix(codecs.BOM_UTF8), False
            if after_return:  # a read may end between the halves of CRLF
                text = text.removeprefix(b"\n")
            after_return = text.endswith(b"\r")
            yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

    def _as_utf8(self) -> Iterator[bytes]:
        """Text that starts as ASCII leaves its encoding open until the first other byte."""
        encoding, decoder = None if self.encoding == "auto" else self.encoding, None
        blocks = _bytes_in(self._place, self._span) if self._span else decompressed(self._place)
        for block in blocks:
            self.magic = self.magic or block[:8]
            if not encoding and (b"\0" in block or not block.isascii()):
                encoding = detect_encoding(block)
                if not encoding.startswith("utf-"):
                    self._notes.append(f"{self._place} is read as {encoding} (corpus.encoding).")
            self.encoding = encoding or "auto"
            if not decoder and encoding not in (None, "utf-8"):
                decoder = codecs.getincrementaldecoder(encoding)("textmill.invalid")
            yield _decode(decoder, block) if decoder else block
        if decoder:
            yield _decode(decoder, b"")


def decompressed(place: Location) -> Iterator[bytes]:
    begun: list[bytes] = []
    try:
        with _opened(place) as raw:
            start = raw.peek(16)
            opener = next((o for magic, o in _OPENERS.items() if re.match(magic, start)), None)
            if not opener:
                yield from iter(lambda: raw.read(READ_BYTES), b"")
                return
            stream, size, total = opener(raw), 0, 0
            # `read` would discard what it had before the damage.
            while more := stream.read1(READ_BYTES - size):
                begun.append(more)
                if (size := size + len(more)) == READ_BYTES:
                    block = b"".join(begun)
                    line_ends = max(block.count(b"\n"), block.count(b"\r"))
                    total += size + RECORD_BYTES * line_ends
                    check_compression_ratio(total, raw.tell())
                    yield block
                    begun, size = [], 0
            yield b"".join(begun)
    except _READ_ERRORS as error:
        yield b"".join(begun)
        cause = getattr(error, "strerror", None)
        cause = cause or f"the archive is cut off or damaged ({error})"
        raise Unreadable(f"{cause}. Replace the file.") from None


def _bytes_in(place: Location, span: range) -> Iterator[bytes]:
    try:
        with _opened(place) as raw:
            raw.seek(span.start)
            yield from (raw.read(min(READ_BYTES, span.stop - at)) for at in span[::READ_BYTES])
    except OSError as error:
        raise Unreadable(f"{error.strerror}. Replace the file.") from None


def is_compressed(start: bytes) -> bool:
    return any(re.match(magic, start) for magic in _OPENERS)


def max_decompressed_size(compressed: int) -> int:
    return max(UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed)


def check_compression_ratio(decompressed: int, compressed: int) -> None:
    if decompressed > max_decompressed_size(compressed):
        raise Unreadable(
            f"it unpacks to over {MAX_COMPRESSION_RATIO} times its size, with {RECORD_BYTES} bytes counted "
            "for each line or row, which real text does not. If it is meant to, store it as plain "
            "text or JSON lines without compression."
        )


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines of a small file, such as a list of words, with their numbers."""
    try:
        lines = b"".join(Decoder(path, "auto", [])).split(b"\n")
    except Unreadable as error:
        raise TextmillError(f"{path}: {error}") from None
    for number, line in enumerate(lines, 1):
        if not is_text(line):
            why = why_not_text(line)
            raise TextmillError(f"{path}, line {number}: {why} Save the file as UTF-8.")
        if (text := line.decode()).strip():
            yield number, text


def _decode(decoder: codecs.IncrementalDecoder, block: bytes) -> bytes:
    try:
        return decoder.decode(block, final=not block).encode(errors="surrogateescape")
    except UnicodeError as error:
        raise Unreadable(f"{error}. Check corpus.encoding, such as utf-16-le.") from None


@contextmanager
def _opened(place: Location) -> Iterator[io.BufferedReader]:
    """An object is read in large requests, and is never kept on the disk."""
    if isinstance(place, Url):
        with place.stream() as stream:
            yield io.BufferedReader(stream, REQUEST_BYTES)
    else:
        with place.open("rb") as file:
            yield file
