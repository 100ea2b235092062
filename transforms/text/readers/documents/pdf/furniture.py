"""Removes what is printed around the text: running heads and feet, page and line numbers."""

import re
from collections import defaultdict
from itertools import pairwise
from statistics import median

from .pieces import PdfPage, Piece, joined, rows_of

# These are shares of the page's height, from its top or its bottom.
RUNNING_ZONE = 0.2  # A row here goes if it is a page number, or another page has the like of it.
MARGIN = 0.075  # A row here goes even if none has, provided that it stands apart.
MAX_RUNNING_ROWS = 3
MAX_HEIGHT = 1.35  # times that of the text. What is larger is a heading.
MIN_GAP = 1.0  # in heights of a line
MIN_LINE_NUMBERS = 8

_ROMAN = r"\b(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})\b"
_NUMBER = re.compile(rf"\d+|^{_ROMAN}|{_ROMAN}$")
_PAGE_NUMBER = re.compile(rf"(?i)\W*(?:page )?(?:\d{{1,4}}|{_ROMAN})(?: ?(?:of|/) ?\d+)?\W*")


def without_furniture(pages: list[PdfPage]) -> list[PdfPage]:
    heights = [piece.height for page in pages for piece in page.pieces for _ in piece.text.split()]
    text_height = median(heights or [0])
    edges = [list(_edges(page)) for page in pages]
    alike: dict[str, list[tuple[int, Piece]]] = defaultdict(list)
    for number, page_edges in enumerate(edges):
        for line in (joined(row) for edge in page_edges for row in edge[:MAX_RUNNING_ROWS]):
            alike[_wording(line)].append((number, line))

    def is_furniture(number: int, line: Piece, inner: Piece) -> bool:
        box = pages[number].box
        depth = min(line.middle - box.top, box.bottom - line.middle) / box.height
        if depth > RUNNING_ZONE:
            return False
        is_apart = abs(inner.middle - line.middle) > (1 + MIN_GAP) * min(line.height, inner.height)
        if _PAGE_NUMBER.fullmatch(line.text):
            return is_apart or depth < MARGIN
        if line.height > MAX_HEIGHT * text_height:
            return False
        words = line.text.split()
        if is_apart and line.height < text_height and str(number + 1) in (words[0], words[-1]):
            return True
        others = (other for at, other in alike[_wording(line)] if at != number)
        return (is_apart and depth < MARGIN) or any(_repeats(line, other) for other in others)

    cleaned = []
    for number, page in enumerate(pages):
        furniture = set()
        for edge in edges[number]:
            is_outermost = True
            for row, inner in pairwise(edge):
                line = joined(row)
                may_go = is_outermost or _PAGE_NUMBER.fullmatch(line.text)
                is_outermost = bool(may_go) and is_furniture(number, line, joined(inner))
                furniture.update(row if is_outermost else [])
        kept = [piece for piece in page.pieces if piece not in furniture]
        cleaned.append(page._replace(pieces=_without_line_numbers(kept)))
    return cleaned


def _edges(page: PdfPage) -> tuple[list[list[Piece]], list[list[Piece]]]:
    """The outermost rows at the top and at the bottom, each from the edge inwards."""
    rows = rows_of(page.pieces)
    return rows[: MAX_RUNNING_ROWS + 1], rows[::-1][: MAX_RUNNING_ROWS + 1]


def _wording(line: Piece) -> str:
    return " ".join(_NUMBER.sub(" ", line.text).split())


def _repeats(line: Piece, other: Piece) -> bool:
    """Only the page's number may differ, so the rows of a table are no running heads."""
    numbers, other_numbers = (set(_NUMBER.findall(each.text)) for each in (line, other))
    return line.is_level_with(other) and len(numbers - other_numbers) <= 1


def _without_line_numbers(pieces: list[Piece]) -> list[Piece]:
    """They count on evenly, to the left of all the text."""
    text_left = min((piece.left for piece in pieces if not piece.text.isdecimal()), default=0)
    numbers = [piece for piece in pieces if piece.right < text_left and len(piece.text) < 6]
    values = [int(piece.text) for piece in sorted(numbers, key=lambda piece: piece.top)]
    steps = {after - before for before, after in pairwise(values)}
    if len(values) < MIN_LINE_NUMBERS or steps not in ({1}, {5}):
        return pieces
    return [piece for piece in pieces if piece not in numbers]
