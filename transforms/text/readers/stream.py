"""A file's text as blocks of whole records, which can be parsed apart from each other."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .decoding import Unreadable

BLOCK_BYTES = 12 << 20
SAMPLE_BYTES = 1 << 20  # of a file's start, from which its layout is worked out
MAX_RECORD_BYTES = 256 << 20


class Block(NamedTuple):
    line: int
    data: bytes
    last: bool


class Stream:
    """`line` is the number of the first line that has not been taken."""

    def __init__(self, texts: Iterable[bytes]):
        self._texts, self._held, self.line = iter(texts), b"", 1
        self._damage: Unreadable | None = None
        self._ended = False

    def peek(self, size: int) -> bytes:
        """So many bytes, or all that are left."""
        if len(self._held) < size and not self._ended:
            pieces, held = [self._held], len(self._held)
            try:
                while held < size:
                    pieces.append(next(self._texts))
                    held += len(pieces[-1])
            except StopIteration:
                self._ended = True
            except Unreadable as damage:  # what came before it is still good
                self._ended, self._damage = True, damage
            self._held = b"".join(pieces)
        return self._held[:size]

    def heads(self, size: int | None = None) -> Iterator[tuple[bytes, bool]]:
        """Ever longer starts, for as long as the caller needs more, and whether that is all."""
        size = size or SAMPLE_BYTES
        while len(head := self.peek(size)) == size:
            yield head, False
            if size >= MAX_RECORD_BYTES:
                raise Unreadable(
                    f"this record is longer than the limit of {MAX_RECORD_BYTES >> 20} MB. Divide "
                    "it, or look for a quote or a bracket that is never closed."
                )
            size = min(4 * size, MAX_RECORD_BYTES)
        yield head, not self._damage
        if self._damage:
            raise self._damage

    def take(self, size: int) -> bytes:
        taken, self._held = self._held[:size], self._held[size:]
        self.line += taken.count(b"\n")
        return taken

    def take_lines(self, count: int) -> None:
        """Of those that have been looked at."""
        self.take(sum(len(line) + 1 for line in self._held.split(b"\n", count)[:count]))

    def blocks(self, cut: Callable[[bytes], int]) -> Iterator[Block]:
        """`cut` says where the last whole record of some text ends, or 0."""
        last = False
        while not last:
            for head, last in self.heads(BLOCK_BYTES):
                if size := len(head) if last else cut(head):
                    ends_in_damage = self._damage and len(head) == len(self._held)
                    yield Block(self.line, self.take(size), last)
                    if ends_in_damage and self._damage:
                        raise self._damage
                    break
                if last:
                    yield Block(self.line, b"", last)
