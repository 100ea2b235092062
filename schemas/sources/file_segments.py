"""Tracks a source file as the byte ranges in which it arrived.

Only a JSON Lines file, to which records are appended, has more than one segment.
"""

import codecs
import json
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from ..storage.atomic import checksum
from ..storage.paths import Location, Url

APPENDABLE_SUFFIXES = (".jsonl", ".ndjson")
_BLOCK_BYTES = 1 << 20


class FileSegment(NamedTuple):
    start: int  # in bytes
    end: int
    line: int  # the number of its first line
    checksum: str
    batch: int  # the ledger's batch in which it arrived


def content_id(source: Location) -> str:
    """Returns a local file's checksum, or an object's ETag, which costs no download."""
    return source.tag() if isinstance(source, Url) else checksum(source)


def may_grow(path: Location) -> bool:
    """Whether this is a local JSON Lines file, in an encoding whose newline is a single byte."""
    if isinstance(path, Url) or path.suffix.lower() not in APPENDABLE_SUFFIXES:
        return False
    with path.open("rb") as file:
        first_line = file.readline(64 * _BLOCK_BYTES)
    return b"\0" not in first_line and _is_json_record(first_line)


def segments_unchanged(path: Location, segments: Sequence[FileSegment]) -> bool:
    """Whether the bytes of these segments are unchanged in the file."""
    if isinstance(path, Url) or not may_grow(path):
        return segments[0].start == 0 and content_id(path) == segments[0].checksum
    with path.open("rb") as file:
        return all(
            _read_range(file, segment.start, segment.end).checksum == segment.checksum
            for segment in segments
        )


def extend_segments(
    path: Path, known: Sequence[FileSegment], size: int, batch: int
) -> tuple[list[FileSegment], bool]:
    """Returns the known segments that are unchanged, and a new one of the complete lines after.

    The second value says whether the file ends in an unfinished line, which is left for later.
    """
    segments: list[FileSegment] = []
    start = 0
    line = 1
    with path.open("rb") as file:
        for segment in known:
            content = _read_range(file, segment.start, segment.end)
            newline_bytes = _newline_bytes_after(file, segment.end, size)
            if content.checksum != segment.checksum or newline_bytes is None:
                break
            segments.append(segment)
            start = segment.end + newline_bytes
            line = segment.line + content.newlines + (1 if newline_bytes else 0)

        end, last_line = _after_last_newline(file, start, size)
        is_unfinished = False
        if last_line.strip():
            if _is_json_record(last_line):
                end = size
            else:
                is_unfinished = True
        if end > start:
            content = _read_range(file, start, end)
            segments.append(FileSegment(start, end, line, content.checksum, batch))
    return segments, is_unfinished


def _newline_bytes_after(file: BinaryIO, end: int, size: int) -> int | None:
    """Returns the length of a newline that directly follows a segment, or 0 if there is none.

    A last line may have been ingested without its newline, which has arrived since. If other text
    has been appended to that line, the segment is no longer valid, and the result is None.
    """
    file.seek(end - 1)
    around_end = file.read(min(3, max(0, size - end + 1)))
    last_byte = around_end[:1]
    following = around_end[1:]
    if last_byte == b"\n" or not following:
        return 0
    if following.lstrip(b"\r").startswith(b"\n"):
        return following.index(b"\n") + 1
    return None


class _RangeContent(NamedTuple):
    checksum: str
    newlines: int


def _read_range(file: BinaryIO, start: int, end: int) -> _RangeContent:
    digest = xxhash.xxh3_128()
    newlines = 0
    position = file.seek(start)
    while block := file.read(min(_BLOCK_BYTES, end - position)):
        digest.update(block)
        newlines += block.count(b"\n")
        position += len(block)
    return _RangeContent(digest.hexdigest(), newlines)


def _after_last_newline(file: BinaryIO, start: int, end: int) -> tuple[int, bytes]:
    """Returns the offset after the range's last newline, and the bytes from there to its end."""
    blocks: list[bytes] = []
    while end > start:
        position = file.seek(max(start, end - _BLOCK_BYTES))
        before, newline, after = file.read(end - position).rpartition(b"\n")
        blocks.append(after)
        end = position + len(before) + len(newline)
        if newline:
            break
    return end, b"".join(reversed(blocks))


def _is_json_record(line: bytes) -> bool:
    try:
        text = line.removeprefix(codecs.BOM_UTF8).decode(errors="replace")
        return isinstance(json.loads(text, strict=False), dict | list | str)
    except (ValueError, RecursionError):
        return False
