"""Parquet and Arrow files. A block is an Arrow stream of the columns that are needed."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import pyarrow as pa

from .....schemas.config.corpus import EVERY_STRING, Reading
from .....schemas.storage.paths import Location, Url
from .. import stream
from ..decoding import (
    RECORD_BYTES,
    Unreadable,
    check_compression_ratio,
    is_compressed,
    max_decompressed_size,
)
from ..fields import SAMPLE_RECORDS, Fields, fold
from ..formats import Document, Format, broken_document
from ..stream import Block
from .slices import self_contained, size_of, with_plain_dictionaries

BATCH_ROWS = 256


@dataclass
class Columnar(Format):
    fields: Fields

    unit = "row"

    @classmethod
    def open(
        cls, place: Location, reading: Reading, notes: list[str]
    ) -> tuple[Self, Iterator[Block]]:
        with closing(records_of(place)) as records:
            sample = list(islice(records, SAMPLE_RECORDS))
        if not sample:
            return cls(Fields([], None, False, {})), iter(())
        fields = Fields.choose(sample, reading, notes)
        wanted = {fold(part) for name in fields.names for part in (name, name.partition(".")[0])}
        return cls(fields), _blocks(
            place, [n for n in sample[0] if {fold(n), EVERY_STRING} & wanted]
        )

    def parse(self, block: Block) -> Iterator[Document]:
        records = (record for batch in pa.ipc.open_stream(block.data) for record in _records(batch))
        for row, record in enumerate(records, block.line):
            try:
                yield self.fields.document(row, record)
            except ValueError as error:
                yield broken_document(row, repr(record).encode(), error)


def records_of(place: Location) -> Generator[dict[str, Any], None, None]:
    with _batches(place) as batches:
        for batch in batches:
            yield from _records(batch)


def metadata_of(place: Location) -> dict[bytes, bytes]:
    with _batches(place) as batches:
        return next((batch.schema.metadata for batch in batches), None) or {}


def _records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Strings are read as bytes, so that one which is not UTF-8 costs only its own row."""

    def values(column: pa.Array) -> list[Any]:
        try:
            has_maps = "map<" in str(column.type)
            return column.to_pylist(maps_as_pydicts="lossy" if has_maps else None)
        except (ValueError, OverflowError, ImportError):  # or times that Python cannot hold
            for kind in (pa.large_binary(), pa.large_string()):
                try:
                    return column.cast(kind).to_pylist()
                except pa.ArrowException:
                    continue
            return [{}] * len(column)

    columns = map(values, batch.columns)
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _blocks(place: Location, columns: list[str]) -> Iterator[Block]:
    held: list[pa.RecordBatch] = []
    row, size = 1, 0
    with _batches(place, columns) as batches:
        for batch in map(self_contained, batches):
            held.append(batch)
            size += batch.nbytes
            if size >= stream.BLOCK_BYTES:
                yield Block(row, _serialised(held), False)
                row, size, held = row + sum(map(len, held)), 0, []
    yield Block(row, _serialised(held), True) if held else Block(row, _serialised([]), True)


def _serialised(batches: list[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema if batches else pa.schema([])) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


@contextmanager
def _batches(
    place: Location, columns: list[str] | None = None
) -> Iterator[Iterator[pa.RecordBatch]]:
    try:
        with place.random_access() if isinstance(place, Url) else pa.OSFile(str(place)) as file:
            yield _limited(_read(file, columns), file.size())
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise Unreadable(f"the file is cut off or damaged ({cause}). Replace it.") from None


def _limited(batches: Iterator[pa.RecordBatch], stored: int) -> Iterator[pa.RecordBatch]:
    total = 0
    for batch in batches:
        total += RECORD_BYTES * len(batch) + sum(map(size_of, batch.columns))
        check_compression_ratio(total, stored)
        yield batch


def _rows_at_once(metadata: Any, stored: int) -> int:
    """Refuses a Parquet file by what it declares. One value may fill a column's whole chunk."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    check_compression_ratio(sum(sizes) + RECORD_BYTES * metadata.num_rows, stored)
    return min(BATCH_ROWS, max_decompressed_size(stored) // max([1, *sizes]))


def _read(file: Any, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    magic = file.read(16)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        rows = _rows_at_once(parquet.metadata, file.size())
        yield from parquet.iter_batches(rows, columns=columns, use_threads=False)
        return
    if is_compressed(magic):
        raise Unreadable("Parquet and Arrow files are not read within an archive. Unpack it.")
    if magic.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = pa.ipc.open_stream(file)
    for batch in batches:
        batch = batch.select(columns) if columns else batch
        batch.validate()
        batch = with_plain_dictionaries(batch)
        yield from (batch.slice(at, BATCH_ROWS) for at in range(0, len(batch), BATCH_ROWS))
