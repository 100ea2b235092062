"""From a file's bytes to UTF-8 with plain line ends, or an error that says where that fails."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from ...schemas.errors import TextmillError
from ...schemas.places import Place, Url, locate

BLOCK_BYTES = 1 << 20
REQUEST_BYTES = 16 << 20
COMPRESSED_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz"}
_OPENERS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): bz2.open,
    (b"\xfd7zXZ\x00",): lzma.open,
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_SET_ENCODING = (
    "Set corpus.encoding to the file's encoding (such as windows-1252 or utf-16-le), "
    "or leave the file out if it is not text"
)


def read_lines(path: str, encoding: str, remedy: str = _SET_ENCODING) -> Iterator[bytes]:
    """Every line, without its end. A line may be of any length."""
    done, begun = 0, []
    try:
        for block in _utf8_blocks(path, encoding):
            whole, line_end, rest = block.rpartition(b"\n")
            if line_end:
                lines, begun = _checked(b"".join([*begun, whole]), done, path, remedy), []
                yield from lines
                done += len(lines)
            begun.append(rest)
        if any(begun):
            yield from _checked(b"".join(begun), done, path, remedy)
    except UnicodeError as error:
        raise TextmillError(
            f"{path}, after line {done}: the text is not {getattr(error, 'encoding', encoding)}. "
            f"{remedy}."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"the archive is cut off or damaged ({error})"
        raise TextmillError(f"{path}, after line {done}: {cause}. Replace the file.") from None


@contextmanager
def _opened(place: Place) -> Iterator[io.BufferedReader]:
    """An object is read in large requests, and is never kept on the disk."""
    if isinstance(place, Url):
        with place.stream() as stream:
            yield io.BufferedReader(stream, REQUEST_BYTES)
    else:
        with place.open("rb") as file:
            yield file


def _utf8_blocks(path: str, encoding: str) -> Iterator[bytes]:
    with _opened(locate(path)) as raw:
        start = raw.peek(16)
        opener = next((_OPENERS[magic] for magic in _OPENERS if start.startswith(magic)), None)
        stream = opener(raw) if opener else raw
        block = stream.read(BLOCK_BYTES)
        if encoding == "auto":
            encoding = next((_MARKS[mark] for mark in _MARKS if block.startswith(mark)), "utf-8")
        decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
        first, after_return = True, False
        while block:
            text = decoder.decode(block).encode() if decoder else block
            if first:
                text, first = text.removeprefix(codecs.BOM_UTF8), False
            if after_return:  # a block may end between the halves of CRLF
                text = text.removeprefix(b"\n")
            after_return = text.endswith(b"\r")
            yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
            block = stream.read(BLOCK_BYTES)
        if decoder:
            yield decoder.decode(b"", final=True).encode()


def _checked(text: bytes, done: int, path: str, remedy: str) -> list[bytes]:
    lines = text.split(b"\n")
    if _is_text(text):
        return lines
    number, line = next(found for found in enumerate(lines, done + 1) if not _is_text(found[1]))
    why = " (it has a NUL byte)" if b"\0" in line else ""
    raise TextmillError(f"{path}, line {number}: this is not UTF-8 text{why}. {remedy}.")


def _is_text(data: bytes) -> bool:
    """Arrow checks UTF-8 several times as fast as decoding it would."""
    offsets = pa.array([0, len(data)], pa.int64()).buffers()[1]
    try:
        buffers = [None, offsets, pa.py_buffer(data)]
        pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return b"\0" not in data
