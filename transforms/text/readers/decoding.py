"""Decompresses a file, and converts it to UTF-8 with LF line ends.

Bytes that cannot be decoded are passed on as invalid UTF-8, so that only their record is lost.
"""

import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
from indexed_bzip2 import IndexedBzip2File

from ....schemas.errors import TextmillError
from ....schemas.storage.paths import Location, Url, locate
from .encodings import detect_encoding, is_text, why_not_text

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

READ_BYTES = 1 << 20
REQUEST_BYTES = 16 << 20
UNPACK_BYTES = 32 << 10  # at a time. The read in which bzip2 meets damage gives nothing.
# To stop decompression bombs, an archive may unpack to at most this many times its own size.
MAX_COMPRESSION_RATIO = 500
UNCHECKED_BYTES = 64 << 20  # Any archive may unpack to this much, however small it is.
# Each line or row counts as this many extra bytes, since it may become a document of its own.
RECORD_BYTES = 64
COMPRESSED_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd"}

Opener = Callable[[io.BufferedReader], io.BufferedIOBase]


def _open_zstd(file: io.BufferedReader) -> io.BufferedIOBase:
    """Allows the largest window, which `zstd --long=31` needs."""
    return zstd.open(file, options={zstd.DecompressionParameter.window_log_max: 31})


def _compressed_position(archive: Any, file: io.BufferedReader) -> int:
    if isinstance(archive, IndexedBzip2File):  # It reads through the file's descriptor.
        return archive.tell_compressed() // 8
    return file.tell()


# The keys are patterns of magic bytes.
_OPENERS: dict[bytes, Opener] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": IndexedBzip2File,  # about ten times as fast as `bz2`
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,
}
_BZIP2_ERRORS = (RuntimeError, ValueError)
_READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, *_BZIP2_ERRORS)

codecs.register_error("textmill.invalid", lambda error: ("\udcff", error.end))  # pyright: ignore


class UnreadableError(Exception):
    """The file, or the rest of it, cannot be read. The message gives the cause and the remedy."""


class Decoder:
    """Iterates over a file's text in chunks. A guessed encoding is reported in `notes`."""

    def __init__(self, path: str, encoding: str, notes: list[str], span: range | None = None):
        """Only an uncompressed local file can be limited to a `span` of bytes."""
        self.encoding = encoding  # This stays `auto` until the encoding is known.
        self.magic = b""  # These are the first bytes before decoding, once they have been read.
        self._path = locate(path)
        self._notes = notes
        self._span = span

    def __iter__(self) -> Iterator[bytes]:
        is_first = True
        follows_cr = False
        for text in filter(None, self._as_utf8()):
            if is_first:
                text = text.removeprefix(codecs.BOM_UTF8)
                is_first = False
            if follows_cr:  # A read may end between the halves of CRLF.
                text = text.removeprefix(b"\n")
            follows_cr = text.endswith(b"\r")
            yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

    def _as_utf8(self) -> Iterator[bytes]:
        """The encoding of text that starts as ASCII is detected at the first other byte."""
        encoding = None if self.encoding == "auto" else self.encoding
        decoder = None
        chunks = _read_span(self._path, self._span) if self._span else decompressed(self._path)
        for chunk in chunks:
            self.magic = self.magic or chunk[:8]
            if not encoding and (b"\0" in chunk or not chunk.isascii()):
                encoding = detect_encoding(chunk)
                if not encoding.startswith("utf-"):
                    self._notes.append(f"{self._path} is read as {encoding} (corpus.encoding).")
            self.encoding = encoding or "auto"
            if not decoder and encoding not in (None, "utf-8"):
                decoder = codecs.getincrementaldecoder(encoding)("textmill.invalid")
            yield _decode(decoder, chunk) if decoder else chunk
        if decoder:
            yield _decode(decoder, b"")


def decompressed(path: Location) -> Iterator[bytes]:
    """Yields a file's bytes in chunks. If it is damaged, all that precedes the damage is kept."""
    pieces: list[bytes] = []
    try:
        with _open(path) as file:
            opener = _find_opener(file.peek(16))
            if not opener:
                yield from iter(lambda: file.read(READ_BYTES), b"")
                return
            chunk_size = 0
            total_size = 0
            with opener(file) as archive:
                # Unlike `read1`, `read` would discard what it had unpacked before an error.
                while piece := archive.read1(min(UNPACK_BYTES, READ_BYTES - chunk_size)):
                    pieces.append(piece)
                    chunk_size += len(piece)
                    if chunk_size == READ_BYTES:
                        chunk = b"".join(pieces)
                        line_count = max(count_byte(chunk, b"\r"), count_byte(chunk, b"\n"))
                        total_size += chunk_size + RECORD_BYTES * line_count
                        check_compression_ratio(total_size, _compressed_position(archive, file))
                        yield chunk
                        pieces = []
                        chunk_size = 0
            yield b"".join(pieces)
    except _READ_ERRORS as error:
        yield b"".join(pieces)
        cause = getattr(error, "strerror", None) or f"the archive is cut off or damaged ({error})"
        raise UnreadableError(f"{cause}. Replace the file.") from None


def count_byte(data: bytes, byte: bytes) -> int:
    """numpy counts several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


@contextmanager
def unpacked_copy(path: Location) -> Iterator[Path]:
    """A local, uncompressed file, for a library that seeks in it."""
    with TemporaryDirectory(prefix="textmill-") as folder:
        copy = Path(folder, "copy")
        with copy.open("wb") as file:
            file.writelines(decompressed(path))
        yield copy


def as_file(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_BlockReader(chunks))


class _BlockReader(io.RawIOBase):
    """Presents blocks of bytes as a file."""

    def __init__(self, blocks: Iterator[bytes]):
        self._blocks = filter(None, blocks)
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        if size := self._block.readinto(buffer):
            return size
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)


def _read_span(path: Location, span: range) -> Iterator[bytes]:
    try:
        with _open(path) as file:
            file.seek(span.start)
            for offset in span[::READ_BYTES]:
                yield file.read(min(READ_BYTES, span.stop - offset))
    except OSError as error:
        raise UnreadableError(f"{error.strerror}. Replace the file.") from None


def _find_opener(head: bytes) -> Opener | None:
    return next((opener for magic, opener in _OPENERS.items() if re.match(magic, head)), None)


def is_compressed(head: bytes) -> bool:
    return _find_opener(head) is not None


def max_decompressed_size(compressed_size: int) -> int:
    return max(UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * compressed_size)


def check_compression_ratio(decompressed_size: int, compressed_size: int) -> None:
    if decompressed_size > max_decompressed_size(compressed_size):
        raise UnreadableError(
            f"it unpacks to over {MAX_COMPRESSION_RATIO} times its size, with {RECORD_BYTES} bytes "
            "counted for each line or row, which real text does not. If it is meant to, store it "
            "as plain text or JSON lines without compression."
        )


def check_zip_size(path: Path) -> None:
    """Checks the sizes that the members declare. `zipfile` unpacks none beyond that."""
    with ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_compression_ratio(size, path.stat().st_size)


def read_lines(path: str) -> Iterator[tuple[int, str]]:
    """Yields the numbered, non-blank lines of a small file, such as a list of words."""
    try:
        lines = b"".join(Decoder(path, "auto", notes=[])).split(b"\n")
    except UnreadableError as error:
        raise TextmillError(f"{path}: {error}") from None
    for number, line in enumerate(lines, 1):
        if not is_text(line):
            reason = why_not_text(line)
            raise TextmillError(f"{path}, line {number}: {reason} Save the file as UTF-8.")
        text = line.decode()
        if text.strip():
            yield number, text


def _decode(decoder: codecs.IncrementalDecoder, chunk: bytes) -> bytes:
    try:
        return decoder.decode(chunk, final=not chunk).encode(errors="surrogateescape")
    except UnicodeError as error:
        raise UnreadableError(f"{error}. Check corpus.encoding, such as utf-16-le.") from None


@contextmanager
def _open(path: Location) -> Iterator[io.BufferedReader]:
    """An object in a bucket is streamed in large requests, and is never stored on the disk."""
    if isinstance(path, Url):
        with path.random_access() as stream:
            yield io.BufferedReader(stream, REQUEST_BYTES)
    else:
        with path.open("rb") as file:
            yield file
