"""Hands a block of a large file from the step that cuts it to the step that parses it.

Where the file holds the block's very bytes, only their place is recorded. That is so in a local,
uncompressed file of UTF-8 with LF line ends. Any other block is copied into the workspace.
"""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import xxhash

from ...schemas.storage.paths import locate
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter
from ..text.readers.stream import Block


def store_block(block: Block, position: Part, out: PartWriter) -> Part:
    """`position` names the file that the block is from."""
    counters = {"line": block.line, "last": block.last}
    size = len(block.data)
    if _bytes_at(position.source, block.start, size) != block.data:
        return position.with_files(out.compressed("block", block.data), **counters)
    place = {"start": block.start, "size": size, "digest": xxhash.xxh3_64_intdigest(block.data)}
    return position.with_files({}, **counters, **place)


def load_block(part: Part) -> Block | None:
    """Returns None if the file has changed since it was cut."""
    counters = part.counters
    if "block" in part.files:
        with pa.input_stream(str(part.files["block"].local()), "lz4") as stream:
            data = stream.read()
    else:
        data = _bytes_at(part.source, counters["start"], counters["size"])
        if data is None or xxhash.xxh3_64_intdigest(data) != counters["digest"]:
            return None
    return Block(counters["line"], data, bool(counters["last"]))


def _bytes_at(source: str, start: int, size: int) -> bytes | None:
    path = locate(source)
    if isinstance(path, Path):
        with suppress(OSError), path.open("rb") as file:
            file.seek(start)
            return file.read(size)
    return None
