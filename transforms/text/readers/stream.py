"""Cuts a file's text into blocks of whole records, which can be parsed independently."""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from typing import NamedTuple

from .decoding import UnreadableError, count_byte

BLOCK_BYTES = 12 << 20
SAMPLE_BYTES = 1 << 20  # A file's layout is detected from this much of its start.
MAX_RECORD_BYTES = 256 << 20


class Block(NamedTuple):
    line: int
    data: bytes
    last: bool
    start: int = 0  # its offset in the decoded text


def lines_of(data: bytes) -> list[bytes]:
    """Lines without their ends. A file finds those several times as fast as `bytes.split`."""
    return [line.removesuffix(b"\n") for line in BytesIO(data)]


class Stream:
    """Buffered text. What has not been taken starts on `line`, and at the byte `offset`."""

    def __init__(self, chunks: Iterable[bytes]):
        self.line = 1
        self.offset = 0
        self._chunks = iter(chunks)
        self._buffer = b""
        self._is_exhausted = False
        # A read error is deferred, because the text that came before it is still good.
        self._error: UnreadableError | None = None

    def peek(self, size: int) -> bytes:
        """Returns the next `size` bytes, or all that are left, without consuming them."""
        if len(self._buffer) < size and not self._is_exhausted:
            pieces = [self._buffer]
            buffered = len(self._buffer)
            try:
                while buffered < size:
                    pieces.append(next(self._chunks))
                    buffered += len(pieces[-1])
            except StopIteration:
                self._is_exhausted = True
            except UnreadableError as error:
                self._is_exhausted = True
                self._error = error
            self._buffer = b"".join(pieces)
        return self._buffer[:size]

    def heads(self, size: int | None = None) -> Iterator[tuple[bytes, bool]]:
        """Peeks further and further until the caller stops, and says if that is all of the text."""
        size = size or SAMPLE_BYTES
        head = self.peek(size)
        while len(head) == size:
            yield head, False
            if size >= MAX_RECORD_BYTES:
                raise UnreadableError(
                    f"this record is longer than the limit of {MAX_RECORD_BYTES >> 20} MB. Divide "
                    "it, or look for a quote or a bracket that is never closed."
                )
            size = min(4 * size, MAX_RECORD_BYTES)
            head = self.peek(size)
        yield head, not self._error
        if self._error:
            raise self._error

    def take(self, size: int) -> bytes:
        taken, self._buffer = self._buffer[:size], self._buffer[size:]
        self.line += count_byte(taken, b"\n")
        self.offset += len(taken)
        return taken

    def take_lines(self, count: int) -> None:
        """Consumes `count` lines, which must already have been peeked at."""
        self.take(sum(len(line) + 1 for line in self._buffer.split(b"\n", count)[:count]))

    def blocks(self, cut: Callable[[bytes], int]) -> Iterator[Block]:
        """`cut` gives the offset at which the last whole record of some text ends, or 0."""
        is_last = False
        while not is_last:
            for head, is_last in self.heads(BLOCK_BYTES):
                size = len(head) if is_last else cut(head)
                if size:
                    reaches_error = self._error and len(head) == len(self._buffer)
                    start = self.offset
                    yield Block(self.line, self.take(size), is_last, start)
                    if reaches_error and self._error:
                        raise self._error
                    break
                if is_last:
                    yield Block(self.line, b"", is_last)
