"""Writes a table that comes in pieces as one Parquet or JSON Lines file, whole or not at all."""

from collections.abc import Iterable, Iterator
from itertools import chain

import orjson
import pyarrow as pa
from pyarrow import parquet

from ...schemas.errors import explaining_a_full_disk
from ...schemas.storage.atomic import atomic_write
from ...schemas.storage.paths import Location

ROW_GROUP_BYTES = 32 << 20
JSON_ROWS = 1024


def write_table(target: Location, pieces: Iterable[pa.Table]) -> int:
    """There must be a piece, even if it is empty. Returns the number of rows."""
    groups = _row_groups(pieces)
    first, count = next(groups), 0
    is_json = target.name.lower().endswith(".jsonl")
    with explaining_a_full_disk(target), atomic_write(target) as path, path.open("wb") as file:
        writer = None if is_json else parquet.ParquetWriter(file, first.schema, compression="zstd")
        for group in chain([first], groups):
            count += len(group)
            if writer:
                writer.write_table(group)
                continue
            for batch in group.to_batches(JSON_ROWS):
                file.writelines(orjson.dumps(row) + b"\n" for row in batch.to_pylist())
        if writer:
            writer.close()
    return count


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    pending: list[pa.Table] = []
    size = 0
    for piece in pieces:
        pending.append(piece)
        size += piece.nbytes
        if size >= ROW_GROUP_BYTES:
            yield pa.concat_tables(pending)
            pending, size = [], 0
    if pending:
        yield pa.concat_tables(pending)
