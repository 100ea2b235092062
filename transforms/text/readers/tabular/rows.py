"""Reads the data rows of a delimited table, skipping its title, header and comments."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Self

from .....schemas.config.corpus import TableOptions
from ..decoding import UnreadableError
from ..encodings import encoding_advice, is_text
from ..stream import Block, Stream
from ..values import fold
from .dialects import DELIMITERS, Dialect, Row, find_dialect, table_shape
from .headers import column_names, find_header, number_unnamed

_COMMENT = re.compile(r"#(?:[#\s]|$)")  # A hashtag does not match.
# A table that was copied from Markdown stands between two code fences.
_FENCE = re.compile(r"(?m)^[ \t]*(`{3,}|~{3,})[\w-]*[ \t,;|]*$")
_EXCEL_SEP_LINE = re.compile(rb'"?sep=([ -~\t])"?\W*?\n')

_AFTER_THE_FENCE = (
    "the table ends at the Markdown fence on line {}, and this follows it. Take out this text, or "
    "the fences."
)
_OPEN_QUOTE = (
    "a quote is not closed, or a quote inside a cell is not doubled. Mend the row, or set "
    "corpus.quotes to false if quotes are ordinary text here."
)
_LINE_END_IN_A_CELL = (
    "this row seems to be the rest of the one before. Quote the cell that holds the line end."
)


class TableHints(NamedTuple):
    """Hints about a table that help to detect its layout."""

    names: Collection[str] = ()  # Its columns may have these names.
    delimiter: str = "\t"  # This one is preferred if several fit.
    is_header: Callable[[list[str]], bool] | None = None  # This may veto the detected header.
    short_rows: bool = False  # If true, it is normal for rows to omit their last cells.


@dataclass
class DelimitedTable:
    dialect: Dialect
    columns: list[str]
    header: list[str] | None = None  # These are the header's cells, spelled as in the file.
    finds_comments: bool = False  # If true, comments are guessed, because no mark is configured.
    is_fenced: bool = False
    short_rows: bool = False

    @classmethod
    def detect(
        cls, stream: Stream, options: TableOptions, expected: TableHints, notes: list[str]
    ) -> tuple[Self, list[Row]]:
        """Consumes whatever precedes the data. Returns the table and a sample of its data rows."""
        options = _take_sep_line(stream, options)
        names = set(map(fold, expected.names))
        dialect, rows = _sample_stream(stream, options, names, expected.delimiter)
        if not rows:
            return cls(dialect, columns=[]), []

        width = table_shape([row for row in rows if not _is_fence(row)]).width
        fences = [row for row in rows if width > 1 and _is_fence(row)]
        rows = [row for row in rows if row not in fences]
        header = _choose_header(rows, options, names, expected, notes)
        if header:
            columns = column_names(header, names, comment_mark=options.comments or "#")
            first_data_line = header.line + len(header.lines)
        else:
            columns = number_unnamed([""] * width)
            first_data_line = rows[0].line
        stream.take_lines(first_data_line - stream.line)

        table = cls(
            dialect=replace(dialect, comments=options.comments or None),
            columns=columns,
            header=_strip_cells(header.cells or []) if header else None,
            finds_comments=options.comments is None,
            is_fenced=any(fence.line < first_data_line for fence in fences),
            short_rows=expected.short_rows,
        )
        sample = [row for row in rows if row.line >= first_data_line and not table._is_comment(row)]
        return table, sample

    def rows(self, block: Block) -> Iterator[tuple[Row, str | None]]:
        """Yields each data row, with an error message if it is broken."""
        is_valid_text = is_text(block.data)
        width = len(self.columns)
        missing_cells = 0  # The previous row lacked so many at its end.
        closing_fence_line = 0
        for row in self.dialect.rows(block.data, block.line):
            cells = row.cells
            if self._is_comment(row):
                continue
            if self.is_fenced and _is_fence(row):
                closing_fence_line = row.line
            elif closing_fence_line:
                yield row, _AFTER_THE_FENCE.format(closing_fence_line)
            elif not is_valid_text and not is_text(row.data):
                yield row, encoding_advice(row.data)
            elif cells is None:
                yield row, _OPEN_QUOTE
            elif len(cells) > width and any(map(str.strip, cells[width:])):
                yield row, self._too_wide_message(cells)
            else:
                # An unquoted line end makes two short rows, which share the cell that it is in.
                completes_previous = missing_cells > 0 and len(cells) == missing_cells + 1
                missing_cells = width - len(cells)
                if completes_previous and missing_cells and not self.short_rows:
                    yield row, _LINE_END_IN_A_CELL
                elif not self._repeats_header(cells):
                    yield row, None

    def record(self, row: Row) -> dict[str, str]:
        return dict(zip(self.columns, row.cells or (), strict=False))

    def _is_comment(self, row: Row) -> bool:
        """Guesses that a line with `#` is a comment, unless it has a cell for every column."""
        if not (self.finds_comments and _COMMENT.match(row.lines[0])):
            return False
        cell_count = len(row.cells) if row.cells else 1
        return len(row.lines) == 1 and cell_count < len(self.columns)

    def _repeats_header(self, cells: list[str]) -> bool:
        """The header comes again in files that were concatenated."""
        if not self.header or self.header[0] not in cells[0]:
            return False
        return _strip_cells(cells) == self.header

    def _too_wide_message(self, cells: list[str]) -> str:
        if cells[0].startswith("#"):
            settings = "corpus.comments"
        else:
            settings = "corpus.delimiter and corpus.header"
        return (
            f"this row has {len(cells)} cells, and the table {len(self.columns)} columns. Quote "
            f"the text that holds {self.dialect.delimiter!r}, or check {settings}."
        )


def _is_fence(row: Row) -> bool:
    return bool(_FENCE.fullmatch(row.lines[0]))


def _strip_cells(cells: list[str]) -> list[str]:
    return [cell.strip('\ufeff" ') for cell in cells]


def _take_sep_line(stream: Stream, options: TableOptions) -> TableOptions:
    """Consumes a first line such as Excel's `sep=;`, and adds its delimiter to the options."""
    match = _EXCEL_SEP_LINE.match(stream.peek(100))
    if not match:
        return options
    stream.take(match.end())
    return options.model_copy(update={"delimiter": options.delimiter or match[1].decode()})


def _sample_stream(
    stream: Stream, options: TableOptions, names: set[str], default_delimiter: str
) -> tuple[Dialect, list[Row]]:
    """Looks further into the stream until it has three rows, or there are no more."""
    head = b""
    dialect = Dialect(default_delimiter, quotes=True)
    rows: list[Row] = []
    for head, is_whole in stream.heads():
        dialect, rows = _sample_head(head, is_whole, stream.line, options, names, default_delimiter)
        if len(rows) > 2:
            break
    if rows and not is_text(rows[0].data) and not all(is_text(row.data) for row in rows[1:3]):
        raise UnreadableError(encoding_advice(head))
    return dialect, rows


def _sample_head(
    head: bytes,
    is_whole: bool,
    first_line: int,
    options: TableOptions,
    names: set[str],
    default_delimiter: str,
) -> tuple[Dialect, list[Row]]:
    """The dialect and the first rows, with those leading comments that may be a header or data."""
    comments, body = _split_leading_comments(head, options)
    comment_mark = options.comments or "#"
    named_comments = [text for text in comments if _has_a_name(text, names, comment_mark)]

    # Fences and ordinary comments would mislead the detection of the dialect.
    if body.strip():
        named_lines = "".join(f"{text}\n" for text in named_comments)
        evidence = named_lines.encode(errors="surrogateescape") + body
    else:
        evidence = head
    evidence = re.sub(_FENCE.pattern.encode(), b"", evidence)
    dialect = find_dialect(evidence, is_whole, options, names, default_delimiter)

    body_dialect = replace(dialect, comments=options.comments or None)
    body_line = first_line + len(comments)
    body_rows = [row for row in body_dialect.sample(body, is_whole, body_line) if row.cells]
    comment_rows = [
        row
        for number, text in enumerate(comments, first_line)
        for row in dialect.rows(text.encode(errors="surrogateescape"), number)
        if row.cells and text.strip("# \t")
    ]
    width = table_shape(body_rows or comment_rows).width

    def may_be_in_table(row: Row) -> bool:
        is_full = len(row.cells or ()) == width
        return is_full or row.lines[0] in named_comments or row.line == options.header

    return dialect, list(filter(may_be_in_table, comment_rows)) + body_rows


def _split_leading_comments(head: bytes, options: TableOptions) -> tuple[list[str], bytes]:
    """The comments and blank lines at the top, and the text that follows them."""
    if options.comments is False:
        return [], head
    comment = re.compile(re.escape(options.comments)) if options.comments else _COMMENT
    lines = (line.decode(errors="surrogateescape") for line in head.split(b"\n")[:-1])
    comments = list(takewhile(lambda line: comment.match(line) or not line.strip(), lines))
    return comments, head.split(b"\n", len(comments))[-1]


def _has_a_name(comment: str, names: set[str], comment_mark: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", comment.lstrip(comment_mark))
    return any(fold(cell) in names and not cell.strip().isdigit() for cell in cells)


def _choose_header(
    rows: list[Row], options: TableOptions, names: set[str], expected: TableHints, notes: list[str]
) -> Row | None:
    if options.header is not None:
        header = next((row for row in rows if row.line == options.header), None)
        if options.header and not header:
            raise UnreadableError(f"no row starts on line {options.header}. Check corpus.header.")
        return header
    header = find_header(rows, names)
    if header and expected.is_header and not expected.is_header(header.cells or []):
        return None
    if not header and not expected.is_header:
        notes.append("A table has no header, so its columns are numbered (corpus.header).")
    if header and header is not rows[0]:
        notes.append(f"The header is on line {header.line}, below a title (corpus.header).")
    return header
