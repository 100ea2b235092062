"""CSV and TSV, as spreadsheets and scripts write them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .....schemas.config.corpus import EVERY_STRING, Reading
from ..decoding import Unreadable
from ..fields import USUAL_TEXT_FIELDS, Fields, fold
from ..formats import Document, Format, broken_document
from ..stream import Block, Stream
from .headers import count_words
from .printed import parse_printed
from .rows import DelimitedTable, Expected


@dataclass
class Csv(Format):
    table: DelimitedTable
    fields: Fields
    printed: list[str]  # the columns whose cells are lists or objects

    usual_delimiter: ClassVar[str] = ","

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        text_names = reading.text_field or USUAL_TEXT_FIELDS
        names = [*text_names, *filter(None, [reading.id_field]), *reading.where]
        expected = Expected(names, cls.usual_delimiter)
        table, rows = DelimitedTable.detect(stream, reading, expected, notes)
        if not table.columns:
            return cls(table, Fields(["text"], None, False, {}), [])
        blank = dict.fromkeys(table.columns, "")
        sample = [blank | table.record(row) for row in rows] or [blank]
        printed = [name for name in table.columns if _is_printed(name, sample, names)]
        for record in sample:
            with suppress(ValueError):
                _parse_cells(record, printed)
        is_named = {*map(fold, text_names)} & {*map(fold, table.header or ())}
        doubtful = table.header and reading.header is None and not is_named
        advice = " If the table has no header, set corpus.header to 0." if doubtful else ""
        try:
            fields = Fields.choose(sample, reading, notes, fixed=True)
        except Unreadable as error:
            raise Unreadable(f"{error}{advice}") from None
        if advice and not reading.text_field and count_words(fields.text[0]) > 2:
            notes[-1] += advice
        read = {fold(part) for name in fields.names for part in (name, name.partition(".")[0])}
        return cls(table, fields, [n for n in printed if {fold(n), EVERY_STRING} & read])

    def cut(self, data: bytes) -> int:
        return self.table.dialect.cut(data)

    def parse(self, block: Block) -> Iterator[Document]:
        for row, fault in self.table.rows(block):
            try:
                if fault:
                    raise ValueError(fault)
                record = self.table.record(row)
                _parse_cells(record, self.printed)
                yield self.fields.document(row.line, record)
            except ValueError as error:
                yield broken_document(row.line, row.data, error)


@dataclass
class Tsv(Csv):
    usual_delimiter = "\t"


def _is_printed(column: str, sample: list[dict[str, Any]], names: list[str]) -> bool:
    """Whether a dotted name goes into it, or all of its first cells are lists of strings."""
    if any(fold(name).startswith(f"{fold(column)}.") for name in names):
        return True
    cells = [record[column] for record in sample if record[column].strip()]
    return bool(cells) and all(map(_is_a_list_of_strings, cells))


def _is_a_list_of_strings(cell: str) -> bool:
    try:
        value = parse_printed(cell)
    except ValueError:  # a list all the same, whose row will be refused
        return True
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _parse_cells(record: dict[str, Any], columns: list[str]) -> None:
    for name in columns:
        if name in record:
            record[name] = parse_printed(record[name] or None)
