"""Which row of a table names its columns."""

import re
from collections.abc import Collection
from itertools import takewhile

from ..fields import fold
from .dialects import HEADER_ROWS, Row

MAX_NAME_WORDS = 5

_NUMBER_OR_DATE = re.compile(r"[-+]?\d[\d.,:/ -]*")
_UNSPACED = re.compile("[\u3040-\u9fff]")


def find_header(rows: list[Row], names: Collection[str]) -> Row | None:
    """The first full row, unless that reads like data. A title fills only a cell or two."""
    comments = sum(1 for _ in takewhile(lambda row: row.lines[0].startswith("#"), rows))
    top = rows[: comments + HEADER_ROWS]
    filled = [sum(bool(cell.strip()) for cell in row.cells or ()) for row in top]
    full = sorted(filled)[len(filled) // 2] if len(top) > 4 else max(filled)
    first = next(
        row for row, count in zip(top, filled, strict=True) if count >= min(full, max(2, full - 1))
    )
    below = [row.cells or [] for row in rows if row.line > first.line and row.cells != first.cells]
    # A name does not come again in its own column.
    comes_again = any(
        cell.strip() and any(cells[at : at + 1] == [cell] for cells in below)
        for at, cell in enumerate(first.cells or ())
    )
    is_data = comes_again or not _has_names(first, names)

    def may_be_a_hashtag(row: Row) -> bool:
        """Such as #content, which is then no name behind a comment's mark."""
        if not row.lines[0].startswith("#") or row.count_of(names) > 1:
            return False
        if row is first:
            return comes_again
        return not (row.lines[0].startswith("# ") and row in top[:comments])

    candidates = [row for row in top if row.count_of(names) and _has_names(row, names)]
    candidates = [row for row in candidates if not may_be_a_hashtag(row)]
    if not candidates:
        return None if is_data else first
    named = max(candidates, key=lambda row: row.count_of(names))
    # Below a header as wide as itself, a cell that says "text" is only a value.
    is_title = filled[top.index(first)] < max(2, filled[top.index(named)])
    is_comment = first.lines[0].startswith("# ")
    is_plainer = not first.count_of(names) and (is_comment or named.count_of(names) > 1)
    return named if is_data or is_title or is_plainer else first


def column_names(header: Row, names: Collection[str], mark: str) -> list[str]:
    """A comment's mark is no part of the first, unless it is asked for with the mark."""
    first, *others = (cell.strip() for cell in header.cells or ())
    if fold(first) not in names and first.startswith(mark):
        first = first.lstrip(mark).strip() or first
    return number_unnamed([first, *others])


def number_unnamed(names: list[str]) -> list[str]:
    """A column with no name, or another's, is called by its number."""
    return [
        name if name and name not in names[:at] else str(at + 1) for at, name in enumerate(names)
    ]


def count_words(cell: str) -> float:
    return len(cell.split()) + len(_UNSPACED.findall(cell)) / 2


def _has_names(row: Row, names: Collection[str]) -> bool:
    cells = [cell.strip() for cell in row.cells or ()]
    numbers = sum(bool(_NUMBER_OR_DATE.fullmatch(cell)) for cell in cells)
    wordy = sum(count_words(c) > MAX_NAME_WORDS or c.endswith((".", "。", "!")) for c in cells)
    if not (known := row.count_of(names)):
        return not wordy and not numbers
    return known > 1 or wordy + numbers < len(cells) / 2
