"""Reads Parquet and Arrow files. A block is an Arrow stream of only the needed columns."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from .....schemas.config.corpus import ReadOptions
from .....schemas.storage.paths import Location, Url
from .. import stream
from ..decoding import (
    RECORD_BYTES,
    UnreadableError,
    check_compression_ratio,
    is_compressed,
    max_decompressed_size,
)
from ..fields import SAMPLE_RECORDS, Fields
from ..formats import BinaryFormat, Document, broken_document
from ..stream import Block
from .slices import self_contained, size_of, with_plain_dictionaries

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData

BATCH_ROWS = 256


@dataclass
class Columnar(BinaryFormat):
    fields: Fields

    unit = "row"

    @classmethod
    def open(
        cls, path: Location, reading: ReadOptions, notes: list[str]
    ) -> tuple[Self, Iterator[Block]]:
        with closing(records_of(path)) as records:
            sample = list(islice(records, SAMPLE_RECORDS))
        if not sample:
            return cls(Fields.only_text([])), iter(())
        fields = Fields.choose(sample, reading, notes)
        return cls(fields), _blocks(path, fields.needed_columns(sample[0]))

    def parse(self, block: Block) -> Iterator[Document]:
        batches = pa.ipc.open_stream(block.data)
        records = (record for batch in batches for record in _to_records(batch))
        for row, record in enumerate(records, block.line):
            try:
                yield self.fields.document(row, record)
            except ValueError as error:
                yield broken_document(row, repr(record).encode(), error)


def records_of(path: Location) -> Generator[dict[str, Any], None, None]:
    with _open_batches(path) as batches:
        for batch in batches:
            yield from _to_records(batch)


def metadata_of(path: Location) -> dict[bytes, bytes]:
    with _open_batches(path) as batches:
        return next((batch.schema.metadata for batch in batches), None) or {}


def _to_records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = map(_to_list, batch.columns)
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _to_list(column: pa.Array) -> list[object]:
    """Falls back to bytes, so that a string which is not UTF-8 costs only its own row.

    Times that Python cannot represent fall back to strings.
    """
    try:
        has_maps = "map<" in str(column.type)
        return column.to_pylist(maps_as_pydicts="lossy" if has_maps else None)
    except (ValueError, OverflowError, ImportError):
        for fallback_type in (pa.large_binary(), pa.large_string()):
            try:
                return column.cast(fallback_type).to_pylist()
            except pa.ArrowException:
                continue
        return [{}] * len(column)


def _blocks(path: Location, columns: list[str]) -> Iterator[Block]:
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    first_row = 1
    with _open_batches(path, columns) as batches:
        for batch in map(self_contained, batches):
            pending.append(batch)
            pending_bytes += batch.nbytes
            if pending_bytes >= stream.BLOCK_BYTES:
                yield Block(first_row, _serialise(pending), last=False)
                first_row += sum(map(len, pending))
                pending = []
                pending_bytes = 0
    yield Block(first_row, _serialise(pending), last=True)


def _serialise(batches: list[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema if batches else pa.schema([])) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


@contextmanager
def _open_batches(
    path: Location, columns: list[str] | None = None
) -> Iterator[Iterator[pa.RecordBatch]]:
    try:
        with path.random_access() if isinstance(path, Url) else pa.OSFile(str(path)) as file:
            yield _limit_size(_read_batches(file, columns), file.size())
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise UnreadableError(f"the file is cut off or damaged ({cause}). Replace it.") from None


def _limit_size(batches: Iterator[pa.RecordBatch], file_size: int) -> Iterator[pa.RecordBatch]:
    total_size = 0
    for batch in batches:
        total_size += RECORD_BYTES * len(batch) + sum(map(size_of, batch.columns))
        check_compression_ratio(total_size, file_size)
        yield batch


def _safe_batch_rows(metadata: "FileMetaData", file_size: int) -> int:
    """Checks the sizes that a Parquet file declares, and chooses a batch size within the limit.

    In the worst case, every row repeats one value that fills its column's whole chunk.
    """
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    check_compression_ratio(sum(sizes) + RECORD_BYTES * metadata.num_rows, file_size)
    return min(BATCH_ROWS, max_decompressed_size(file_size) // max([1, *sizes]))


def _read_batches(file: pa.NativeFile, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    magic = file.read(16)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        batch_rows = _safe_batch_rows(parquet.metadata, file.size())
        yield from parquet.iter_batches(batch_rows, columns=columns, use_threads=False)
        return
    if is_compressed(magic):
        raise UnreadableError("Parquet and Arrow files are not read within an archive. Unpack it.")
    if magic.startswith(b"ARROW1"):
        reader = pa.ipc.open_file(file)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = pa.ipc.open_stream(file)
    for batch in batches:
        batch = batch.select(columns) if columns else batch
        batch.validate()
        batch = with_plain_dictionaries(batch)
        for offset in range(0, len(batch), BATCH_ROWS):
            yield batch.slice(offset, BATCH_ROWS)
