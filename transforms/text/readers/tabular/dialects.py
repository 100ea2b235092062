"""Detects a table's delimiter and quoting, and splits its text into rows and cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import regex

from .....schemas.config.corpus import TableOptions
from ..fields import SAMPLE_RECORDS
from ..stream import MAX_RECORD_BYTES
from ..values import fold

DELIMITERS = ",;\t|"
ONE_COLUMN = "\0"  # No text contains this delimiter, so each line is one cell.
ONE_COLUMN_EVENNESS = 0.6  # To beat a single column, a delimiter must fit this share of the rows.
HEADER_ROWS = 30  # The header is looked for among this many rows.

csv.field_size_limit(max(MAX_RECORD_BYTES, csv.field_size_limit()))


class Row(NamedTuple):
    line: int
    lines: list[str]
    cells: list[str] | None  # This is None if the row's quotes are malformed.

    @property
    def data(self) -> bytes:
        return "\n".join(self.lines).encode(errors="surrogateescape")

    def count_names(self, names: Collection[str]) -> int:
        """How many of these folded names are among the cells. The first cell may start with `#`."""
        cells = [fold(cell) for cell in self.cells or ()]
        if cells and cells[0] not in names:
            cells.append(cells[0].lstrip("# "))
        return len({cell for cell in cells if cell in names and not cell.isdigit()})


@dataclass
class Dialect:
    delimiter: str
    quotes: bool
    comments: str | None = None  # Every line with this prefix is a comment.

    def rows(self, data: bytes, first_line: int = 1) -> Iterator[Row]:
        """Yields the rows that are not blank."""
        lines = data.decode(errors="surrogateescape").split("\n")
        row_start = 0  # This is the index of the line on which the next row starts.

        def lines_from(start: int) -> Iterator[str]:
            for index in range(start, len(lines)):
                line = lines[index]
                # A line within a quoted cell is never a comment.
                is_comment = self.comments and index == row_start and line.startswith(self.comments)
                yield "\n" if is_comment else line + "\n"

        while row_start < len(lines):
            reader_start = row_start
            reader = csv.reader(
                lines_from(reader_start),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
                skipinitialspace=self.quotes and self.delimiter != " ",
                strict=True,
            )
            try:
                for cells in reader:
                    start = row_start
                    row_start = reader_start + reader.line_num
                    if any(map(str.strip, cells)):
                        yield Row(first_line + start, lines[start:row_start], cells)
            except csv.Error:  # Restart on the next line, so that an open quote costs only its own.
                yield Row(first_line + row_start, [lines[row_start]], cells=None)
                row_start += 1

    def cut(self, data: bytes) -> int:
        """Where the last whole row ends. As in `csv`, a quote counts only at a cell's start."""
        if not self.quotes:
            return data.rfind(b"\n") + 1
        delimiter = re.escape(self.delimiter.encode())
        spaces = b"" if self.delimiter == " " else b" *+"
        quoted = rb'"[^"]*+(?:""[^"]*+)*+"(?:[^%s\n][^\n]*+)?+' % delimiter
        cell = rb'%s(?:%s|(?!")[^%s\n]*+)' % (spaces, quoted, delimiter)
        row = rb"%s(?:%s%s)*+" % (cell, delimiter, cell)
        if self.comments:
            row = rb"(?>%s[^\n]*+|%s)" % (re.escape(self.comments.encode()), row)
        # This needs `regex`: in `re`, a failed possessive group may not restore its position.
        rows = regex.match(rb"(?:%s\n)*+" % row, data)
        return rows.end() if rows else 0

    def sample(self, head: bytes, is_whole: bool, first_line: int = 1) -> list[Row]:
        rows = self.rows(head if is_whole else head[: self.cut(head)], first_line)
        return list(islice(rows, SAMPLE_RECORDS))


class TableShape(NamedTuple):
    width: int  # This is the commonest number of cells in a row.
    evenness: float  # This is the share of the rows that have so many.


def table_shape(rows: list[Row]) -> TableShape:
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return TableShape(width, evenness=widths[width] / max(1, len(rows)))


class _DialectScore(NamedTuple):
    """The fields are compared in this order."""

    finds_a_name: bool
    splits_the_header: bool
    evenness: float
    is_default: bool


def find_dialect(
    head: bytes,
    is_whole: bool,
    options: TableOptions,
    names: Collection[str],
    default_delimiter: str,
) -> Dialect:
    """Prefers a delimiter that reveals one of the `names` in a header, and then an even table."""

    def score(dialect: Dialect) -> _DialectScore:
        rows = dialect.sample(head, is_whole)
        headers = [row for row in rows[:HEADER_ROWS] if row.count_names(names)]
        if dialect.delimiter == ONE_COLUMN:
            return _DialectScore(
                finds_a_name=bool(headers),
                splits_the_header=False,
                evenness=ONE_COLUMN_EVENNESS,
                is_default=False,
            )
        width, evenness = table_shape(rows)
        if headers:
            header = max(headers, key=lambda row: row.count_names(names))
            width = len(header.cells or ())
        return _DialectScore(
            finds_a_name=bool(headers),
            splits_the_header=bool(headers) and width > 1,
            evenness=evenness if width > 1 else 0.0,
            is_default=dialect.delimiter == default_delimiter,
        )

    present = [delimiter for delimiter in DELIMITERS if delimiter.encode() in head]
    dialects = [
        _choose_quoting(delimiter, head, is_whole, options, default_delimiter)
        for delimiter in options.delimiter or [ONE_COLUMN, *present]
    ]
    return max(dialects, key=score)


def _choose_quoting(
    delimiter: str, head: bytes, is_whole: bool, options: TableOptions, default_delimiter: str
) -> Dialect:
    """Scripts often join cells with tabs and quote nothing. A quote is then part of the text."""
    quoted = Dialect(delimiter, quotes=True)
    literal = replace(quoted, quotes=False)
    if options.quotes is not None:
        return quoted if options.quotes else literal
    if delimiter == ONE_COLUMN and default_delimiter == ",":
        return quoted
    if delimiter not in ("\t", "|", ONE_COLUMN) or b'"' not in head:
        return quoted

    literal_rows = literal.sample(head, is_whole)
    quoted_rows = quoted.sample(head, is_whole)
    width, evenness = table_shape(literal_rows)
    has_bare_quotes = any(_has_bare_quote(cell) for row in literal_rows for cell in row.cells or ())
    if has_bare_quotes or any(row.cells is None for row in quoted_rows):
        return literal if evenness >= table_shape(quoted_rows).evenness else quoted
    # If each line is a full row, quotes that seem to span lines have paired up by accident.
    joins_lines = any(len(row.lines) > 1 for row in quoted_rows)
    return literal if joins_lines and width > 1 and evenness == 1 else quoted


def _has_bare_quote(cell: str) -> bool:
    """A writer that uses quoting would have quoted such a cell, and doubled the quotes in it."""
    return '"' in cell.removeprefix('"').removesuffix('"').replace('""', "")
