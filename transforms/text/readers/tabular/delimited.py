"""Reads CSV and TSV, as spreadsheets and scripts write them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .....schemas.config.corpus import ReadOptions
from ..decoding import UnreadableError
from ..fields import USUAL_TEXT_FIELDS, Fields
from ..formats import Document, Format, broken_document
from ..stream import Block, Stream
from ..values import fold
from .headers import count_words
from .printed import parse_printed
from .rows import DelimitedTable, TableHints

_NO_HEADER_ADVICE = " If the table has no header, set corpus.header to 0."


@dataclass
class Csv(Format):
    table: DelimitedTable
    fields: Fields
    printed: list[str]  # The cells of these columns are printed lists or objects.

    default_delimiter: ClassVar[str] = ","

    @classmethod
    def detect(cls, stream: Stream, reading: ReadOptions, notes: list[str]) -> Self:
        text_names = reading.text_field or USUAL_TEXT_FIELDS
        names = [*text_names, *filter(None, [reading.id_field]), *reading.where]
        expected = TableHints(names, delimiter=cls.default_delimiter)
        table, rows = DelimitedTable.detect(stream, reading, expected, notes)
        if not table.columns:
            return cls(table, Fields.only_text(["text"]), printed=[])

        blank = dict.fromkeys(table.columns, "")
        sample = [blank | table.record(row) for row in rows] or [blank]
        printed = [column for column in table.columns if _is_printed(column, sample, names)]
        for record in sample:
            with suppress(ValueError):
                _parse_cells(record, printed)

        # A guessed header that names no text field may really be the first row of data.
        names_the_text = set(map(fold, text_names)) & set(map(fold, table.header or ()))
        is_header_doubtful = table.header and reading.header is None and not names_the_text
        advice = _NO_HEADER_ADVICE if is_header_doubtful else ""
        try:
            fields = Fields.choose(sample, reading, notes, fixed=True)
        except UnreadableError as error:
            raise UnreadableError(f"{error}{advice}") from None
        if advice and not reading.text_field and count_words(fields.text[0]) > 2:
            notes[-1] += advice
        return cls(table, fields, printed=fields.needed_columns(printed))

    def cut(self, data: bytes) -> int:
        return self.table.dialect.cut(data)

    def parse(self, block: Block) -> Iterator[Document]:
        for row, row_error in self.table.rows(block):
            try:
                if row_error:
                    raise ValueError(row_error)
                record = self.table.record(row)
                _parse_cells(record, self.printed)
                yield self.fields.document(row.line, record)
            except ValueError as error:
                yield broken_document(row.line, row.data, error)


@dataclass
class Tsv(Csv):
    default_delimiter = "\t"


def _is_printed(column: str, sample: list[dict[str, str]], names: list[str]) -> bool:
    """Whether a dotted name goes into the column, or all its sampled cells are lists of strings."""
    if any(fold(name).startswith(f"{fold(column)}.") for name in names):
        return True
    cells = [record[column] for record in sample if record[column].strip()]
    return bool(cells) and all(map(_is_list_of_strings, cells))


def _is_list_of_strings(cell: str) -> bool:
    try:
        value = parse_printed(cell)
    except ValueError:  # A truncated list is still a list. Its row will be rejected later.
        return True
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _parse_cells(record: dict[str, Any], columns: list[str]) -> None:
    for name in columns:
        if name in record:
            record[name] = parse_printed(record[name] or None)
