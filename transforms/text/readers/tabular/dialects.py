"""How a table's text is divided into rows and cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import regex

from .....schemas.config.corpus import TableOptions
from ..fields import SAMPLE_RECORDS, fold
from ..stream import MAX_RECORD_BYTES

DELIMITERS = ",;\t|"
ONE_COLUMN = "\0"  # no text has this delimiter
HEADER_ROWS = 30  # how far down the header is looked for

csv.field_size_limit(max(MAX_RECORD_BYTES, csv.field_size_limit()))


class Row(NamedTuple):
    line: int
    lines: list[str]
    cells: list[str] | None  # None if its quotes are wrong

    @property
    def data(self) -> bytes:
        return "\n".join(self.lines).encode(errors="surrogateescape")

    def count_of(self, names: Collection[str]) -> int:
        """How many of these folded names are among its cells, also behind a comment's mark."""
        cells = [fold(cell) for cell in self.cells or ()]
        cells += [cell.lstrip("# ") for cell in cells[:1] if cell not in names]
        return len({cell for cell in cells if cell in names and not cell.isdigit()})


@dataclass
class Dialect:
    delimiter: str
    quotes: bool
    comments: str | None = None  # every line that starts so is a comment

    def rows(self, data: bytes, first_line: int = 1) -> Iterator[Row]:
        """All but the blank ones."""
        lines = data.decode(errors="surrogateescape").split("\n")
        done = 0

        def from_line(start: int) -> Iterator[str]:
            for at in range(start, len(lines)):
                is_comment = self.comments and at == done and lines[at].startswith(self.comments)
                yield "\n" if is_comment else lines[at] + "\n"

        while (start := done) < len(lines):
            reader = csv.reader(
                from_line(start),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
                skipinitialspace=self.quotes and self.delimiter != " ",
                strict=True,
            )
            try:
                for cells in reader:
                    first, done = done, start + reader.line_num
                    if any(map(str.strip, cells)):
                        yield Row(first_line + first, lines[first:done], cells)
            except csv.Error:  # a quote that is left open costs its own line, and no later one
                yield Row(first_line + done, [lines[done]], None)
                done += 1

    def cut(self, data: bytes) -> int:
        """Goes by the same rules as the `csv` module: a quote counts only at a cell's start."""
        if not self.quotes:
            return data.rfind(b"\n") + 1
        mark = re.escape(self.delimiter.encode())
        spaces = b"" if self.delimiter == " " else b" *+"
        quoted = rb'"[^"]*+(?:""[^"]*+)*+"(?:[^%s\n][^\n]*+)?+' % mark
        cell = rb'%s(?:%s|(?!")[^%s\n]*+)' % (spaces, quoted, mark)
        row = rb"%s(?:%s%s)*+" % (cell, mark, cell)
        if self.comments:
            row = rb"(?>%s[^\n]*+|%s)" % (re.escape(self.comments.encode()), row)
        # In `re`, a possessive group that fails can leave its position behind.
        rows = regex.match(rb"(?:%s\n)*+" % row, data)
        return rows.end() if rows else 0

    def sample(self, head: bytes, whole: bool, first_line: int = 1) -> list[Row]:
        rows = self.rows(head if whole else head[: self.cut(head)], first_line)
        return list(islice(rows, SAMPLE_RECORDS))


def usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(1, len(rows))


def find_dialect(
    head: bytes, whole: bool, options: TableOptions, names: Collection[str], usual: str
) -> Dialect:
    """The delimiter that frees a known name in the header, or that gives the evenest table."""

    def merit(dialect: Dialect) -> tuple[bool, bool, float, bool]:
        rows = dialect.sample(head, whole)
        width, share = usual_width(rows)
        named = [row for row in rows[:HEADER_ROWS] if row.count_of(names)]
        if named:
            width = len(max(named, key=lambda row: row.count_of(names)).cells or ())
        if dialect.delimiter == ONE_COLUMN:
            return bool(named), False, 0.6, False
        return (
            bool(named),
            bool(named) and width > 1,
            share * (width > 1),
            dialect.delimiter == usual,
        )

    delimiters = options.delimiter or [ONE_COLUMN, *(d for d in DELIMITERS if d.encode() in head)]
    dialects = [_with_quoting(Dialect(d, True), head, whole, options, usual) for d in delimiters]
    return max(dialects, key=merit)


def _with_quoting(
    quoted: Dialect, head: bytes, whole: bool, options: TableOptions, usual: str
) -> Dialect:
    """Scripts often join cells with tabs and quote nothing. A quote is then part of the text."""
    literal = replace(quoted, quotes=False)
    if options.quotes is not None:
        return quoted if options.quotes else literal
    if quoted.delimiter == ONE_COLUMN and usual == ",":
        return quoted
    if quoted.delimiter not in ("\t", "|", ONE_COLUMN) or b'"' not in head:
        return quoted
    rows = literal.sample(head, whole)
    cells = [cell for row in rows for cell in row.cells or ()]
    # A writer that quotes would have quoted these cells, and doubled their quotes.
    unquoted = [
        cell for cell in cells if '"' in cell.removeprefix('"').removesuffix('"').replace('""', "")
    ]
    as_quoted = quoted.sample(head, whole)
    if unquoted or any(row.cells is None for row in as_quoted):
        return literal if usual_width(rows)[1] >= usual_width(as_quoted)[1] else quoted
    spans_rows = any(len(row.lines) > 1 for row in as_quoted)
    width, share = usual_width(rows)
    return literal if spans_rows and width > 1 and share == 1 else quoted
