"""A source file as the pieces in which it came. Only a file of JSON lines has more than one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from ..storage.atomic import checksum
from ..storage.paths import Location, Url

GROWING_SUFFIXES = (".jsonl", ".ndjson")
_BLOCK = 1 << 20


class FileSegment(NamedTuple):
    start: int  # in bytes
    end: int
    line: int
    checksum: str
    batch: int


def content_of(source: Location) -> str:
    """A file's checksum, or an object's tag, which costs no download."""
    return source.tag() if isinstance(source, Url) else checksum(source)


def may_grow(place: Location) -> bool:
    """Whether it has a record on each line, in an encoding whose line ends are single bytes."""
    if isinstance(place, Url) or place.suffix.lower() not in GROWING_SUFFIXES:
        return False
    with place.open("rb") as file:
        first = file.readline(64 * _BLOCK)
    return b"\0" not in first and _is_a_record(first)


def still_has(place: Location, pieces: Sequence[FileSegment]) -> bool:
    if isinstance(place, Url) or not may_grow(place):
        return not pieces[0].start and content_of(place) == pieces[0].checksum
    with place.open("rb") as file:
        return all(_measure(file, p.start, p.end)[0] == p.checksum for p in pieces)


def follow(
    path: Path, known: Sequence[FileSegment], size: int, batch: int
) -> tuple[list[FileSegment], bool]:
    """The known pieces that still stand, then a new one with all whole lines after them.

    Also whether an unfinished line is left.
    """
    pieces, start, line = list[FileSegment](), 0, 1
    with path.open("rb") as file:
        for piece in known:
            digest, lines = _measure(file, piece.start, piece.end)
            file.seek(piece.end - 1)
            around = file.read(min(3, max(0, size - piece.end + 1)))
            # A last line may have been taken without its end, which has come since.
            late = around.find(b"\n") if around[1:].lstrip(b"\r")[:1] == b"\n" else 0
            if digest != piece.checksum or not (late or around[:1] == b"\n" or len(around) < 2):
                break
            pieces.append(piece)
            start, line = piece.end + late, piece.line + lines + bool(late)
        end, rest = _last_line(file, start, size)
        if not (unfinished := bool(rest.strip()) and not _is_a_record(rest)) and rest.strip():
            end = size
        if end > start:
            pieces.append(FileSegment(start, end, line, _measure(file, start, end)[0], batch))
    return pieces, unfinished


def _measure(file: BinaryIO, start: int, end: int) -> tuple[str, int]:
    """The checksum of these bytes, and their line ends."""
    digest, lines, at = xxhash.xxh3_128(), 0, file.seek(start)
    while block := file.read(min(_BLOCK, end - at)):
        digest.update(block)
        lines, at = lines + block.count(b"\n"), at + len(block)
    return digest.hexdigest(), lines


def _last_line(file: BinaryIO, start: int, end: int) -> tuple[int, bytes]:
    """What follows the last line end, and where it starts."""
    blocks = list[bytes]()
    while end > start:
        at = file.seek(max(start, end - _BLOCK))
        before, found, after = file.read(end - at).rpartition(b"\n")
        blocks.append(after)
        end = at + len(before) + len(found)
        if found:
            break
    return end, b"".join(reversed(blocks))


def _is_a_record(line: bytes) -> bool:
    try:
        text = line.removeprefix(b"\xef\xbb\xbf").decode(errors="replace")
        return isinstance(json.loads(text, strict=False), dict | list | str)
    except (ValueError, RecursionError):
        return False
