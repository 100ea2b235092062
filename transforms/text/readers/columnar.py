"""Parquet and Arrow files. A block is an Arrow stream of the columns that are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from ....schemas.corpus import EVERY_STRING, Reading
from ....schemas.places import Place, Url
from . import stream
from .decoding import Unreadable, is_compressed, require_modest_growth
from .fields import SAMPLE_RECORDS, Fields, fold
from .formats import Document, Format, broken
from .stream import Block

ROWS_AT_ONCE = 256


@dataclass
class Columnar(Format):
    fields: Fields

    unit = "row"

    @classmethod
    def open(cls, place: Place, reading: Reading, notes: list[str]) -> tuple[Self, Iterator[Block]]:
        with _batches(place) as batches:
            first = next((batch for batch in batches if len(batch)), None)
        if first is None:
            return cls(Fields([], None, False, {})), iter(())
        fields = Fields.choose(_records(first[:SAMPLE_RECORDS]), reading, notes)
        wanted = {fold(part) for name in fields.names for part in (name, name.partition(".")[0])}
        return cls(fields), _blocks(
            place, [n for n in first.schema.names if {fold(n), EVERY_STRING} & wanted]
        )

    def parse(self, block: Block) -> Iterator[Document]:
        records = (record for batch in pa.ipc.open_stream(block.data) for record in _records(batch))
        for row, record in enumerate(records, block.line):
            try:
                yield self.fields.document(row, record)
            except ValueError as error:
                yield broken(row, repr(record).encode(), error)


def _records(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """Strings are read as bytes, so that one which is not UTF-8 costs only its own row."""

    def values(column: pa.Array) -> list[Any]:
        try:
            return column.to_pylist()
        except (ValueError, OverflowError, ImportError):  # or times that Python cannot hold
            for kind in (pa.large_binary(), pa.large_string()):
                try:
                    return column.cast(kind).to_pylist()
                except pa.ArrowException:
                    continue
            return [{}] * len(column)

    columns = map(values, batch.columns)
    return [dict(zip(batch.schema.names, row, strict=True)) for row in zip(*columns, strict=True)]


def _blocks(place: Place, columns: list[str]) -> Iterator[Block]:
    held: list[pa.RecordBatch] = []
    row, size, total, stored = 1, 0, 0, place.stat().st_size
    with _batches(place, columns) as batches:
        for batch in batches:
            held.append(batch)
            size += batch.nbytes
            if size >= stream.BLOCK_BYTES:
                require_modest_growth(total := total + size, stored)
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
def _batches(place: Place, columns: list[str] | None = None) -> Iterator[Iterator[pa.RecordBatch]]:
    try:
        with place.random_access() if isinstance(place, Url) else pa.OSFile(str(place)) as file:
            yield _read(file, columns)
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise Unreadable(f"the file is cut off or damaged ({cause}). Replace it.") from None


def _read(file: Any, columns: list[str] | None) -> Iterator[pa.RecordBatch]:
    magic = file.read(16)
    file.seek(0)
    if magic.startswith(b"PAR1"):
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        yield from parquet.iter_batches(ROWS_AT_ONCE, columns=columns, use_threads=False)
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
        yield from (batch.slice(at, ROWS_AT_ONCE) for at in range(0, len(batch), ROWS_AT_ONCE))
