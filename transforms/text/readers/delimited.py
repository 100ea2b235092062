"""CSV and TSV, as spreadsheets and scripts write them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from ....schemas.corpus import Reading
from .decoding import Unreadable
from .fields import USUAL_TEXT_FIELDS, Fields, fold
from .formats import Document, Format, broken
from .headers import words_in
from .stream import Block, Stream
from .tables import DelimitedTable, Expected


@dataclass
class Csv(Format):
    table: DelimitedTable
    fields: Fields

    usual_delimiter: ClassVar[str] = ","

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        text_names = reading.text_field or USUAL_TEXT_FIELDS
        names = [*text_names, *filter(None, [reading.id_field]), *reading.where]
        expected = Expected(names, cls.usual_delimiter)
        table, rows = DelimitedTable.detect(stream, reading, expected, notes)
        if not table.columns:
            return cls(table, Fields(["text"], None, False, {}))
        blank = dict.fromkeys(table.columns, "")
        sample = [blank | table.record(row) for row in rows] or [blank]
        is_named = {*map(fold, text_names)} & {*map(fold, table.header or ())}
        doubtful = table.header and reading.header is None and not is_named
        advice = " If the table has no header, set corpus.header to 0." if doubtful else ""
        try:
            fields = Fields.choose(sample, reading, notes, fixed=True)
        except Unreadable as error:
            raise Unreadable(f"{error}{advice}") from None
        if advice and not reading.text_field and words_in(fields.text[0]) > 2:
            notes[-1] += advice
        return cls(table, fields)

    def cut(self, data: bytes) -> int:
        return self.table.dialect.cut(data)

    def parse(self, block: Block) -> Iterator[Document]:
        for row, fault in self.table.rows(block):
            try:
                if fault:
                    raise ValueError(fault)
                yield self.fields.document(row.line, self.table.record(row))
            except ValueError as error:
                yield broken(row.line, row.data, error)


@dataclass
class Tsv(Csv):
    usual_delimiter = "\t"
