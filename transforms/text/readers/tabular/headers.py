"""Finds the row that names a table's columns."""

import re
from collections.abc import Collection
from itertools import takewhile

from ..values import fold
from .dialects import HEADER_ROWS, Row

MAX_NAME_WORDS = 5

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")
_UNSPACED = re.compile("[\u3040-\u9fff]")


def find_header(rows: list[Row], names: Collection[str]) -> Row | None:
    """Takes the first full row, unless it looks like data or another has the expected `names`."""
    comments = list(takewhile(lambda row: row.lines[0].startswith("#"), rows))
    top_rows = rows[: len(comments) + HEADER_ROWS]
    first = _first_full_row(top_rows)
    first_recurs = _recurs_below(first, rows)
    first_is_data = first_recurs or not _looks_like_names(first, names)

    def may_be_a_hashtag(row: Row) -> bool:
        """A row such as `#content` may be data, and not a name behind a comment mark."""
        if not row.lines[0].startswith("#") or row.count_names(names) > 1:
            return False
        if row is first:
            return first_recurs
        return not (row.lines[0].startswith("# ") and row in comments)

    candidates = [
        row
        for row in top_rows
        if row.count_names(names) and _looks_like_names(row, names) and not may_be_a_hashtag(row)
    ]
    if not candidates:
        return None if first_is_data else first
    named = max(candidates, key=lambda row: row.count_names(names))
    # If the first row is as wide as this one, a cell that says "text" may be only a value.
    first_is_title = _filled_cells(first) < max(2, _filled_cells(named))
    first_is_comment = first.lines[0].startswith("# ")
    has_several_names = named.count_names(names) > 1
    named_is_likelier = not first.count_names(names) and (first_is_comment or has_several_names)
    return named if first_is_data or first_is_title or named_is_likelier else first


def column_names(header: Row, names: Collection[str], comment_mark: str) -> list[str]:
    """Strips a comment mark from the first name, unless one of `names` includes the mark."""
    first, *others = (cell.strip() for cell in header.cells or ())
    if fold(first) not in names and first.startswith(comment_mark):
        first = first.lstrip(comment_mark).strip() or first
    return number_unnamed([first, *others])


def number_unnamed(names: list[str]) -> list[str]:
    """A column whose name is empty or repeated is called by its number."""
    return [
        name if name and name not in names[:index] else str(index + 1)
        for index, name in enumerate(names)
    ]


def count_words(cell: str) -> float:
    """Two Chinese or Japanese characters count as one word."""
    return len(cell.split()) + len(_UNSPACED.findall(cell)) / 2


def _filled_cells(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells or ())


def _first_full_row(rows: list[Row]) -> Row:
    """Skips titles, which fill only a cell or two. A full row may have one empty cell."""
    counts = list(map(_filled_cells, rows))
    typical = sorted(counts)[len(counts) // 2] if len(rows) > 4 else max(counts)
    required = min(typical, max(2, typical - 1))
    return next(row for row, count in zip(rows, counts, strict=True) if count >= required)


def _recurs_below(header: Row, rows: list[Row]) -> bool:
    """Whether one of its cells comes again in the same column, which a column's name would not."""
    below = [
        row.cells or [] for row in rows if row.line > header.line and row.cells != header.cells
    ]
    return any(
        cell.strip() and cell == cell_below
        for cells in below
        for cell, cell_below in zip(header.cells or (), cells, strict=False)
    )


def _looks_like_names(row: Row, names: Collection[str]) -> bool:
    cells = [cell.strip() for cell in row.cells or ()]
    numbers = sum(bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in cells)
    sentences = sum(map(_is_sentence, cells))
    known_names = row.count_names(names)
    if not known_names:
        return not sentences and not numbers
    return known_names > 1 or sentences + numbers < len(cells) / 2


def _is_sentence(cell: str) -> bool:
    return count_words(cell) > MAX_NAME_WORDS or cell.endswith((".", "。", "!"))
