"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar, NamedTuple, Self

import regex

from ....schemas.corpus import Reading
from .decoding import Unreadable
from .encodings import encoding_advice, is_text
from .fields import SAMPLE_RECORDS, USUAL_TEXT_FIELDS, Fields, fold
from .formats import Document, Format, broken
from .stream import LONGEST_RECORD, Block, Stream

DELIMITERS = ",;\t|"
ONE_COLUMN = "\0"  # no text has this delimiter
HEADER_ROWS = 30  # how far down the header is looked for
MOST_WORDS_IN_A_NAME = 5

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")
_UNSPACED = re.compile("[\u3040-\u9fff]")

csv.field_size_limit(max(LONGEST_RECORD, csv.field_size_limit()))


class Row(NamedTuple):
    line: int
    lines: list[str]
    cells: list[str] | None  # None if its quotes are wrong


@dataclass
class Dialect:
    delimiter: str
    quotes: bool

    def rows(self, data: bytes, first_line: int = 1) -> Iterator[Row]:
        """All but the blank ones."""
        lines = data.decode(errors="surrogateescape").split("\n")
        done = 0
        while (start := done) < len(lines):
            reader = csv.reader(
                (lines[at] + "\n" for at in range(start, len(lines))),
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
        # In `re`, a possessive group that fails can leave its position behind.
        rows = regex.match(rb"(?:%s(?:%s%s)*+\n)*+" % (cell, mark, cell), data)
        return rows.end() if rows else 0

    def sample(self, head: bytes, whole: bool) -> list[Row]:
        return list(islice(self.rows(head if whole else head[: self.cut(head)]), SAMPLE_RECORDS))


@dataclass
class Csv(Format):
    dialect: Dialect
    columns: list[str]
    fields: Fields

    usual_delimiter: ClassVar[str] = ","

    @classmethod
    def detect(cls, stream: Stream, reading: Reading, notes: list[str]) -> Self:
        if told := re.match(rb'"?sep=([ -~\t])"?\W*?\n', stream.peek(100)):  # as Excel reads it
            reading = reading.model_copy(
                update={"delimiter": reading.delimiter or told[1].decode()}
            )
        head, dialect, rows = b"", Dialect(cls.usual_delimiter, True), []
        for head, whole in stream.heads():
            dialect = find_dialect(head, whole, reading, cls.usual_delimiter)
            rows = [row for row in dialect.sample(head, whole) if row.cells]
            if len(rows) > 2:
                break
        if not rows:
            return cls(dialect, [], Fields(["text"], None, False, {}))
        if not is_text(_bytes(rows[0])) and not all(is_text(_bytes(row)) for row in rows[1:3]):
            raise Unreadable(encoding_advice(head))
        header = _find_header(rows, reading)
        if header:
            if header is not rows[0] and reading.header is None and not told:
                notes.append(f"The header is on line {header.line}, below a title (corpus.header).")
            columns = _distinct([cell.strip() for cell in header.cells or ()])
            rows, lines = rows[rows.index(header) + 1 :], header.line + len(header.lines) - 1
            stream.take(len(head) - len((head + b"\n").split(b"\n", lines)[-1]) + 1)
        else:
            if reading.header is None:
                notes.append("A table has no header, so its columns are numbered (corpus.header).")
            columns = _distinct([""] * _usual_width(rows)[0])
        sample = [dict(zip(columns, row.cells or (), strict=False)) for row in rows]
        sample = [dict.fromkeys(columns, "") | record for record in sample or [{}]]
        doubtful = header and reading.header is None and not _names_a_text(header, reading)
        advice = " If the table has no header, set corpus.header to 0." if doubtful else ""
        try:
            fields = Fields.choose(sample, reading, notes, fixed=True)
        except Unreadable as error:
            raise Unreadable(f"{error}{advice}") from None
        if advice and not reading.text_field and _words_in(fields.text[0]) > 2:
            notes[-1] += advice
        return cls(dialect, columns, fields)

    def cut(self, data: bytes) -> int:
        return self.dialect.cut(data)

    def parse(self, block: Block) -> Iterator[Document]:
        sound, width = is_text(block.data), len(self.columns)
        missing = 0  # cells, at the end of the row before
        for row in self.dialect.rows(block.data, block.line):
            try:
                if not sound and not is_text(_bytes(row)):
                    raise ValueError
                if row.cells is None:
                    raise ValueError(
                        "a quote is not closed, or a quote inside a cell is not doubled. Mend the "
                        "row, or set corpus.quotes to false if quotes are ordinary text here."
                    )
                if any(map(str.strip, row.cells[width:])):
                    raise ValueError(
                        f"this row has {len(row.cells)} cells, and the table {width} columns. "
                        f"Quote the text that holds {self.dialect.delimiter!r}, or check "
                        "corpus.delimiter and corpus.header."
                    )
                goes_on, missing = 0 < missing == len(row.cells) - 1, width - len(row.cells)
                if goes_on and missing:
                    raise ValueError(
                        "this row seems to be the rest of the one before. Quote the cell that "
                        "holds the line end."
                    )
                # Files that were joined repeat their header.
                if [row.cells[0].strip('\ufeff"'), *row.cells[1:]] != self.columns:
                    record = dict(zip(self.columns, row.cells, strict=False))
                    yield self.fields.document(row.line, record)
            except ValueError as error:
                yield broken(row.line, _bytes(row), error)


@dataclass
class Tsv(Csv):
    usual_delimiter = "\t"


def _bytes(row: Row) -> bytes:
    return "\n".join(row.lines).encode(errors="surrogateescape")


def _names_a_text(row: Row, reading: Reading) -> bool:
    names = {*map(fold, reading.text_field or USUAL_TEXT_FIELDS)}
    return any(fold(cell) in names and not cell.isdigit() for cell in row.cells or ())


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of the rows that have it."""
    widths = Counter(len(row.cells) for row in rows if row.cells)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    return width, widths[width] / max(1, len(rows))


def find_dialect(head: bytes, whole: bool, reading: Reading, usual: str) -> Dialect:
    """The delimiter that frees the text's name in the header, or that gives the evenest table."""

    def merit(dialect: Dialect) -> tuple[bool, bool, float, bool]:
        rows = dialect.sample(head, whole)
        width, share = _usual_width(rows)
        named = [row for row in rows[:HEADER_ROWS] if _names_a_text(row, reading)]
        if named:
            width = len(named[0].cells or ())
        if dialect.delimiter == ONE_COLUMN:
            return bool(named), False, 0.6, False
        return (
            bool(named),
            bool(named) and width > 1,
            share * (width > 1),
            dialect.delimiter == usual,
        )

    delimiters = reading.delimiter or [ONE_COLUMN, *(d for d in DELIMITERS if d.encode() in head)]
    dialects = [_with_quoting(Dialect(d, True), head, whole, reading, usual) for d in delimiters]
    return max(dialects, key=merit)


def _with_quoting(
    quoted: Dialect, head: bytes, whole: bool, reading: Reading, usual: str
) -> Dialect:
    """Scripts often join cells with tabs and quote nothing. A quote is then part of the text."""
    literal = replace(quoted, quotes=False)
    if reading.quotes is not None:
        return quoted if reading.quotes else literal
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
        return literal if _usual_width(rows)[1] >= _usual_width(as_quoted)[1] else quoted
    spans_rows = any(len(row.lines) > 1 for row in as_quoted)
    width, share = _usual_width(rows)
    return literal if spans_rows and width > 1 and share == 1 else quoted


def _find_header(rows: list[Row], reading: Reading) -> Row | None:
    """The first full row, unless that reads like data. A title fills only a cell or two."""
    if reading.header is not None:
        header = next((row for row in rows if row.line == reading.header), None)
        if reading.header and not header:
            raise Unreadable(f"no row starts on line {reading.header}. Check corpus.header.")
        return header
    top = rows[:HEADER_ROWS]
    filled = [sum(bool(cell.strip()) for cell in row.cells or ()) for row in top]
    full = sorted(filled)[len(filled) // 2] if len(top) > 4 else max(filled)
    first = next(
        row for row, count in zip(top, filled, strict=True) if count >= min(full, max(2, full - 1))
    )
    named = next((row for row in top if _names_a_text(row, reading) and _has_names(row)), None)
    below = [row.cells or [] for row in rows if row.line > first.line and row.cells != first.cells]
    is_data = (
        not _has_names(first)
        or any(  # a name does not come again in its own column
            cell.strip() and any(cells[at : at + 1] == [cell] for cells in below)
            for at, cell in enumerate(first.cells or ())
        )
    )
    # Below a header as wide as itself, a cell that says "text" is only a value.
    if named and (is_data or filled[top.index(first)] < max(2, filled[top.index(named)])):
        return named
    return None if is_data and first is not named else first


def _words_in(cell: str) -> float:
    return len(cell.split()) + len(_UNSPACED.findall(cell)) / 2


def _has_names(row: Row) -> bool:
    cells = [cell.strip() for cell in row.cells or ()]
    numbers = sum(bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in cells)
    wordy = [
        c for c in cells if _words_in(c) > MOST_WORDS_IN_A_NAME or c.endswith((".", "。", "!"))
    ]
    usual = any(fold(cell) in USUAL_TEXT_FIELDS for cell in cells)
    return not wordy and not numbers if not usual else len(wordy) + numbers < len(cells) / 2


def _distinct(names: list[str]) -> list[str]:
    """A column with no name, or another's, is called by its number."""
    return [
        name if name and name not in names[:at] else str(at + 1) for at, name in enumerate(names)
    ]
