"""A delimited table's rows as records: below its title and header, and without its comments."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, Self

from .....schemas.config.corpus import TableOptions
from ..decoding import Unreadable
from ..encodings import encoding_advice, is_text
from ..fields import fold
from ..stream import Block, Stream
from .dialects import DELIMITERS, Dialect, Row, find_dialect, usual_width
from .headers import column_names, find_header, number_unnamed

_COMMENT = re.compile(r"#(?:[#\s]|$)")  # which a hashtag is not
# A table that was copied from Markdown stands between two of these.
_FENCE = re.compile(r"(?m)^[ \t]*(`{3,}|~{3,})[\w-]*[ \t,;|]*$")
_EXCELS_DELIMITER = re.compile(rb'"?sep=([ -~\t])"?\W*?\n')


class Expected(NamedTuple):
    """What a caller knows of a table before it is read."""

    names: Collection[str] = ()  # that its columns may have
    delimiter: str = "\t"  # if several fit
    is_header: Callable[[list[str]], bool] | None = None  # may refuse the row that was found
    short_rows: bool = False  # whether it is usual to leave the last cells out


@dataclass
class DelimitedTable:
    dialect: Dialect
    columns: list[str]
    header: list[str] | None = None  # as it is spelled
    finds_comments: bool = False
    is_fenced: bool = False
    short_rows: bool = False

    @classmethod
    def detect(
        cls, stream: Stream, options: TableOptions, expected: Expected, notes: list[str]
    ) -> tuple[Self, list[Row]]:
        """Takes what precedes the first record from the stream. Also gives the first rows."""
        if told := _EXCELS_DELIMITER.match(stream.peek(100)):
            delimiter = options.delimiter or told[1].decode()
            options = options.model_copy(update={"delimiter": delimiter})
            stream.take(told.end())
        names = {*map(fold, expected.names)}
        head, dialect, rows = b"", Dialect(expected.delimiter, True), list[Row]()
        for head, whole in stream.heads():
            dialect, rows = _first_rows(head, whole, stream.line, options, names, expected)
            if len(rows) > 2:
                break
        if not rows:
            return cls(dialect, []), []
        if not is_text(rows[0].data) and not all(is_text(row.data) for row in rows[1:3]):
            raise Unreadable(encoding_advice(head))
        width = usual_width([row for row in rows if not _FENCE.fullmatch(row.lines[0])])[0]
        fences = [row for row in rows if width > 1 and _FENCE.fullmatch(row.lines[0])]
        rows = [row for row in rows if row not in fences]
        header = _header_of(rows, options, names, expected, notes)
        start = header.line + len(header.lines) if header else rows[0].line
        stream.take_lines(start - stream.line)
        self = cls(
            replace(dialect, comments=options.comments or None),
            column_names(header, names, options.comments or "#")
            if header
            else number_unnamed([""] * width),
            header=header and _spelled(header.cells or []),
            finds_comments=options.comments is None,
            is_fenced=any(fence.line < start for fence in fences),
            short_rows=expected.short_rows,
        )
        return self, [row for row in rows if row.line >= start and not self._is_comment(row)]

    def rows(self, block: Block) -> Iterator[tuple[Row, str | None]]:
        """Each row of data, and why it cannot be read if it cannot."""
        sound, width = is_text(block.data), len(self.columns)
        missing = closing_fence = 0  # cells at the end of the row before; a line
        for row in self.dialect.rows(block.data, block.line):
            cells = row.cells
            if self._is_comment(row):
                continue
            if self.is_fenced and _FENCE.fullmatch(row.lines[0]):
                closing_fence = row.line
            elif closing_fence:
                yield row, _AFTER_THE_FENCE.format(closing_fence)
            elif not sound and not is_text(row.data):
                yield row, encoding_advice(row.data)
            elif cells is None:
                yield row, _OPEN_QUOTE
            elif len(cells) > width and any(map(str.strip, cells[width:])):
                yield row, self._too_wide(cells)
            else:
                goes_on, missing = 0 < missing == len(cells) - 1, width - len(cells)
                if goes_on and missing and not self.short_rows:
                    yield row, _LINE_END_IN_A_CELL
                elif not self._repeats_the_header(cells):
                    yield row, None

    def record(self, row: Row) -> dict[str, str]:
        return dict(zip(self.columns, row.cells or (), strict=False))

    def _is_comment(self, row: Row) -> bool:
        """Unless comments are set, a line with a cell for each column is a row."""
        if not (self.finds_comments and _COMMENT.match(row.lines[0])):
            return False
        return len(row.lines) == 1 and len(row.cells or row.lines) < len(self.columns)

    def _repeats_the_header(self, cells: list[str]) -> bool:
        """As in files that were joined."""
        if not self.header or self.header[0] not in cells[0]:
            return False
        return _spelled(cells) == self.header

    def _too_wide(self, cells: list[str]) -> str:
        keys = (
            "corpus.comments" if cells[0].startswith("#") else "corpus.delimiter and corpus.header"
        )
        return (
            f"this row has {len(cells)} cells, and the table {len(self.columns)} columns. Quote "
            f"the text that holds {self.dialect.delimiter!r}, or check {keys}."
        )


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


def _spelled(cells: list[str]) -> list[str]:
    return [cell.strip('\ufeff" ') for cell in cells]


def _first_rows(
    head: bytes, whole: bool, line: int, options: TableOptions, names: set[str], expected: Expected
) -> tuple[Dialect, list[Row]]:
    """Of the comments at the top, only those that may be the header or a row are among them."""
    comments, body = _leading_comments(head, options)
    named = [text for text in comments if _has_a_name(text, names, options.comments or "#")]
    shown = "".join(f"{text}\n" for text in named).encode(errors="surrogateescape") + body
    shown = re.sub(_FENCE.pattern.encode(), b"", shown if body.strip() else head)
    dialect = find_dialect(shown, whole, options, names, expected.delimiter)
    marked = replace(dialect, comments=options.comments or None)
    rows = [row for row in marked.sample(body, whole, line + len(comments)) if row.cells]
    commented = [
        row
        for number, text in enumerate(comments, line)
        for row in dialect.rows(text.encode(errors="surrogateescape"), number)
        if row.cells and text.strip("# \t")
    ]
    width = usual_width(rows or commented)[0]
    fitting = [
        row
        for row in commented
        if len(row.cells or ()) == width or row.lines[0] in named or row.line == options.header
    ]
    return dialect, fitting + rows


def _leading_comments(head: bytes, options: TableOptions) -> tuple[list[str], bytes]:
    """The lines, with the blank ones among them, and the rest."""
    if options.comments is False:
        return [], head
    mark = re.compile(re.escape(options.comments)) if options.comments else _COMMENT
    texts = (line.decode(errors="surrogateescape") for line in head.split(b"\n")[:-1])
    comments = [*takewhile(lambda text: mark.match(text) or not text.strip(), texts)]
    return comments, head.split(b"\n", len(comments))[-1]


def _has_a_name(comment: str, names: set[str], mark: str) -> bool:
    cells = re.split(f"[{DELIMITERS}]", comment.lstrip(mark))
    return any(fold(cell) in names and not cell.strip().isdigit() for cell in cells)


def _header_of(
    rows: list[Row], options: TableOptions, names: set[str], expected: Expected, notes: list[str]
) -> Row | None:
    if options.header is not None:
        header = next((row for row in rows if row.line == options.header), None)
        if options.header and not header:
            raise Unreadable(f"no row starts on line {options.header}. Check corpus.header.")
        return header
    header = find_header(rows, names)
    if header and expected.is_header and not expected.is_header(header.cells or []):
        return None
    if not header and not expected.is_header:
        notes.append("A table has no header, so its columns are numbered (corpus.header).")
    if header and header is not rows[0]:
        notes.append(f"The header is on line {header.line}, below a title (corpus.header).")
    return header
