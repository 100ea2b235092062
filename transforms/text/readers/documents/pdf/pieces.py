"""The pieces of text on a page, as PDFium reads them."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from pypdfium2 import raw

MAX_WORD_GAP = 1.3  # Like the other distances, it is in heights of a line.
STAMP_MARGIN = 0.1  # of the page's width

_WORD = re.compile(r"[^\s\x00-\x1f\ue000-\uf8ff\ufffe]+[\x02\ufffe]?")  # without dingbats
_PLAIN = {0x02: "-", 0xFFFE: "-"} | dict(enumerate("ff fi fl ffi ffl st st".split(), 0xFB00))


class Piece(NamedTuple):
    """Words that stand close together on one line. `top` is less than `bottom`."""

    text: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    def is_level_with(self, other: "Piece") -> bool:
        overlap = min(self.bottom, other.bottom) - max(self.top, other.top)
        return overlap > min(self.height, other.height) / 2


class PdfPage(NamedTuple):
    """It is turned so that most of its text runs from left to right."""

    box: Piece
    pieces: list[Piece]
    turned: list[list[Piece]]  # those of each other direction, such as the labels of an axis


def read_page(page: Any) -> PdfPage:
    by_turns: dict[int, list[Piece]] = {}
    letters = Counter[int]()
    for turns, word in _words(page.get_textpage()):
        _append(by_turns.setdefault(turns, []), _upright(word, turns))
        letters[turns] += len(word.text)
    main = max(letters, key=letters.__getitem__, default=0)
    box = _upright(_piece("", *page.get_bbox()), main)
    margin = STAMP_MARGIN * (box.right - box.left)

    def is_stamp(piece: Piece, turns: int) -> bool:
        on_page = _upright(piece, (main - turns) % 4)
        return on_page.right < box.left + margin or on_page.left > box.right - margin

    pieces = by_turns.pop(main, [])
    turned = [[p for p in each if not is_stamp(p, turns)] for turns, each in by_turns.items()]
    return PdfPage(box, pieces, turned)


def _words(text_page: Any) -> Iterator[tuple[int, Piece]]:
    """Each word, with the number of quarter turns clockwise at which it is set."""
    codes = (raw.FPDFText_GetUnicode(text_page, index) for index in range(text_page.count_chars()))
    text = "".join(chr(min(code, 0x10FFFF)) for code in codes)
    for word in _WORD.finditer(text):
        ends = [text_page.get_charbox(at, loose=True) for at in (word.start(), word.end() - 1)]
        lefts, bottoms, rights, tops = zip(*ends, strict=True)
        angle = raw.FPDFText_GetCharAngle(text_page, word.start())
        spelling = word[0].encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        box = min(lefts), min(bottoms), max(rights), max(tops)
        yield round(2 * angle / math.pi) % 4, _piece(spelling.translate(_PLAIN), *box)


def _piece(text: str, left: float, bottom: float, right: float, top: float) -> Piece:
    """A PDF measures upwards."""
    return Piece(text, left, -top, right, -bottom)


def _upright(piece: Piece, turns: int) -> Piece:
    for _ in range(turns):
        piece = Piece(piece.text, piece.top, -piece.right, piece.bottom, -piece.left)
    return piece


def _append(pieces: list[Piece], word: Piece) -> None:
    """The next word may also lie to the left, in a script that runs that way."""
    if pieces and word.is_level_with(last := pieces[-1]):
        gap = max(word.left - last.right, last.left - word.right)
        if gap < MAX_WORD_GAP * max(word.height, last.height):
            pieces[-1] = joined([last, word])
            return
    pieces.append(word)


def joined(pieces: list[Piece]) -> Piece:
    """It gets the height of the longest, so that a footnote's mark does not count."""
    longest = max(pieces, key=lambda piece: len(piece.text))
    return longest._replace(
        text=" ".join(piece.text for piece in pieces),
        left=min(piece.left for piece in pieces),
        right=max(piece.right for piece in pieces),
    )


def rows_of(pieces: list[Piece]) -> list[list[Piece]]:
    """The pieces that are level with each other, from the top down and from left to right."""
    rows: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece.middle):
        if rows and piece.is_level_with(rows[-1][0]):
            rows[-1].append(piece)
        else:
            rows.append([piece])
    return [sorted(row, key=lambda piece: piece.left) for row in rows]
