"""Puts a page's pieces in reading order, by cutting it again and again along its longest gutter."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from statistics import median
from typing import NamedTuple

from .pieces import Piece, rows_of

MIN_COLUMN_LINES = 3
MIN_COLUMN_WIDTH = 8  # in heights of a line
SLACK = 3  # in points, by which the lines of a column may start apart
BASELINE_TOLERANCE = 1


class _Cut(NamedTuple):
    above: list[Piece]
    left: list[Piece]
    right: list[Piece]
    below: list[Piece]


def columns_of(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Yields blocks, each of which is read row by row."""
    cut = max(_cuts(pieces), key=lambda cut: len(cut.left) + len(cut.right), default=None)
    if cut:
        for part in cut:
            yield from columns_of(part)
    elif pieces:
        yield pieces


def _cuts(pieces: list[Piece]) -> Iterator[_Cut]:
    """A gutter lies just before a place where lines start, and ends where a line crosses it."""
    pieces = sorted(pieces, key=lambda piece: piece.middle)
    starts = Counter((round(piece.left / SLACK) - 2) * SLACK for piece in pieces)
    for gutter in sorted(x for x, count in starts.items() if count >= MIN_COLUMN_LINES):
        start = 0
        for crosses, group in groupby([piece.left < gutter < piece.right for piece in pieces]):
            end = start + len(list(group))
            left = [piece for piece in pieces[start:end] if piece.right <= gutter]
            right = [piece for piece in pieces[start:end] if piece.left >= gutter]
            if not crosses and _are_columns(left, right):
                yield _Cut(pieces[:start], left, right, pieces[end:])
            start = end


def _are_columns(left: list[Piece], right: list[Piece]) -> bool:
    """A narrow side whose lines are level with the other's makes a table, to be read by rows."""
    sides = [row[-1] for row in rows_of(left)], [row[0] for row in rows_of(right)]
    if min(map(len, sides)) < MIN_COLUMN_LINES:
        return False
    if all(map(_is_wide, sides)):
        return True
    fewer, more = sorted(sides, key=len)
    level = [any(abs(a.bottom - b.bottom) < BASELINE_TOLERANCE for b in more) for a in fewer]
    return any(map(_is_wide, sides)) and 2 * sum(level) < len(level)


def _is_wide(lines: list[Piece]) -> bool:
    return median(line.right - line.left - MIN_COLUMN_WIDTH * line.height for line in lines) >= 0
