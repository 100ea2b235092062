"""Joins the lines of a PDF into paragraphs, and the words that were divided between lines."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from pypdfium2 import PdfDocument

from .columns import columns_of
from .furniture import without_furniture
from .pieces import Piece, joined, read_page, rows_of

PARAGRAPH_PITCH = 1.3  # times the usual distance between two lines
SIZE_TOLERANCE = 0.15
MIN_COMPOUND_PART = 4  # letters

_WORD = re.compile(r"\w+(?:-\w+)*")
_DIVIDED = re.compile(r"(?<!\w)(\w+)[-\xad\u2010]\0(\w+)")
_UNSPACED = "[\u0e00-\u0eff\u3000-\u9fff\uff00-\uffef]"
_UNSPACED_BREAK = re.compile(rf"(?<={_UNSPACED})\0(?={_UNSPACED})|(?<=\S[\u2013\u2014])\0")
_LEADER = re.compile(r" ?(?:\. ?){5,}")  # the dots in a table of contents
_SENTENCE_END = re.compile(r"""[.!?:。]["'”’)\]]*$""")
_BULLETS = tuple("•◦▪■●")
_WRAP = "\0"  # stands between two lines of one paragraph


class _Line(NamedTuple):
    piece: Piece
    room: float  # between its end and the right edge of its block
    is_table_row: bool
    opens_block: bool
    follows_gap: bool


def text_of_pdf(path: Path) -> str:
    with PdfDocument(path) as document:
        pages = without_furniture([read_page(page) for page in document])
    regions = (region for page in pages for region in (page.pieces, *page.turned))
    lines = _lines(block for region in regions for block in columns_of(region))
    parts, last = [], None
    for line in lines:
        parts += [_separator(last, line) if last else "", line.piece.text]
        last = line
    return _unwrapped("".join(parts))


def _lines(blocks: Iterable[list[Piece]]) -> Iterator[_Line]:
    for block in blocks:
        rows = rows_of(block)
        lines = list(map(joined, rows))
        pitches = [0, *(after.middle - before.middle for before, after in pairwise(lines))]
        usual_pitch = median(pitches[1:] or pitches)
        edge = max(line.right for line in lines)
        for index, (line, pitch) in enumerate(zip(lines, pitches, strict=True)):
            follows_gap = pitch > min(PARAGRAPH_PITCH * usual_pitch, 3 * line.height)
            text, leaders = _LEADER.subn(" ", line.text)
            is_table_row = len(rows[index]) > 2 or leaders > 0
            if text := text.strip():
                piece = line._replace(text=text)
                yield _Line(piece, edge - line.right, is_table_row, index == 0, follows_gap)


def _separator(last: _Line, line: _Line) -> str:
    before, after = last.piece, line.piece
    changes_size = abs(before.height - after.height) > SIZE_TOLERANCE * after.height
    starts_lower = after.text[0].islower()
    is_far_below = line.opens_block and after.top - before.bottom > after.height
    if line.follows_gap or ((changes_size or is_far_below) and not starts_lower):
        return "\n\n"
    if last.is_table_row or line.is_table_row or after.text.startswith(_BULLETS):
        return "\n"
    ends_sentence = bool(_SENTENCE_END.search(before.text))
    if starts_lower and not ends_sentence:
        return _WRAP
    # A line was ended on purpose if the next word would have fitted on it.
    letter_width = (after.right - after.left) / len(after.text)
    word_width = letter_width * (2 + len(after.text.split()[0]))
    is_indented = line.opens_block or after.left > before.left + after.height / 2
    if ends_sentence and (is_indented or last.room > word_width):
        return "\n\n"
    return "\n" if last.room > word_width else _WRAP


def _unwrapped(text: str) -> str:
    """The rest of the document tells a word that was divided from one that has a hyphen."""
    words = _WORD.findall(_DIVIDED.sub(" ", text).lower())
    counts = Counter(words) + Counter(p for word in words if "-" in word for p in word.split("-"))

    def rejoined(match: re.Match[str]) -> str:
        first, second = match.groups()
        solid, hyphenated = counts[(first + second).lower()], counts[f"{first}-{second}".lower()]
        if solid or hyphenated:
            return first + second if solid >= hyphenated else f"{first}-{second}"
        are_words = all(counts[p.lower()] and len(p) >= MIN_COMPOUND_PART for p in (first, second))
        changes_kind = second[0].isupper() and not first.isupper()
        is_compound = are_words or changes_kind or not (first[-1] + second[0]).isalpha()
        return f"{first}-{second}" if is_compound else first + second

    return _UNSPACED_BREAK.sub("", _DIVIDED.sub(rejoined, text)).replace(_WRAP, " ")
