"""Offsets as other tools count them, brought to half-open ranges of characters.

JavaScript and Java count UTF-16 units, Rust and Go count bytes, and R counts from 1.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import regex

# How a tool counts, in the words of a task's `offsets`. With no word, it counts as Python does.
Counting = tuple[str, ...]
CHARACTERS: Counting = ()
UTF_16: Counting = ("utf-16",)
_UNITS = [CHARACTERS, UTF_16, ("utf-8",)]
_NEWLINES = [(), ("crlf-as-one",), ("lf-as-two",)]
_EDGES = [(), ("inclusive",), ("from-1", "inclusive"), ("from-1",)]
# The plainest come first, and win a tie.
_COUNTINGS = sorted((sum(parts, ()) for parts in product(_UNITS, _NEWLINES, _EDGES)), key=len)
_HALF_OPEN = [counting for counting in _COUNTINGS[1:] if not {*counting} & {"inclusive", "from-1"}]
# By word, what it counts as more or less than one.
_UNEVEN = {
    "utf-16": re.compile("[\U00010000-\U0010ffff]"),
    "utf-8": re.compile("[^\0-\x7f]"),
    "crlf-as-one": re.compile("\r\n"),
    "lf-as-two": re.compile("(?<!\r)\n"),
}
# Browsers count so. Where one of these fits as well as characters do, either may be meant.
_BROWSERS = [UTF_16, ("crlf-as-one",), ("utf-16", "crlf-as-one")]
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_WITHIN_A_WORD = regex.compile(rf"(?V1)[\w--[{_UNSPACED}]]{{2}}")
_LAST_LETTER = regex.compile(r"[\p{Lu}\p{Ll}]{2}(?!\w)")
_FIRST_LETTER = regex.compile(r"(?<!\w)[\p{Lu}\p{Ll}]{2}")
_BLANK = re.compile(r"\s|\\[nr]")  # Label Studio quotes a line break as a backslash and an n


class Mark(NamedTuple):
    """A span as a file gives it. `quote` is what the file says that it covers."""

    text: str
    start: int
    end: int | None  # None where it ends with its quote
    quote: str | None
    line: int


class UnknownCounting(ValueError):
    def __init__(self, mark: Mark, countings: Sequence[Counting]):
        self.line, self.countings = mark.line, countings
        spans = filter(None, (_in_characters(mark, counting) for counting in countings))
        parts = " or ".join(repr(mark.text[start:end][:50]) for start, end in spans)
        super().__init__(f"the span from {mark.start} to {mark.end} may be {parts}.")


class Offsets:
    """How the marks of one file count. Their quotes tell, or else the edges of words."""

    def __init__(self, marks: Sequence[Mark], told: Counting | None = None):
        """Raises UnknownCounting."""
        quoted = [mark for mark in marks if mark.quote]
        self._ranked = [CHARACTERS if told is None else told]
        if not all(_quoted_span(mark, self._ranked[0]) for mark in quoted):
            votes = Counter(c for mark in quoted for c in _COUNTINGS if _quoted_span(mark, c))
            self._ranked = sorted(_COUNTINGS, key=lambda counting: -votes[counting])
        unquoted = [mark for mark in marks if not mark.quote]
        if told is not None:
            self._unquoted = told
        elif not unquoted or self._ranked[0] != CHARACTERS:
            self._unquoted = self._ranked[0]
        else:
            rivals = [c for c in _HALF_OPEN if all(_quoted_span(mark, c) for mark in quoted)]
            self._unquoted = _by_word_edges(unquoted, rivals)
            if not quoted:
                _refuse_short_spans(unquoted, self._unquoted)

    def place(self, mark: Mark) -> tuple[tuple[int, int], Counting] | None:
        """Its characters, and how it counted. None if it covers its quote in no counting."""
        read = _quoted_span if mark.quote else _in_characters
        for counting in self._ranked if mark.quote else [self._unquoted]:
            if span := read(mark, counting):
                is_plain = counting == CHARACTERS or span == read(mark, CHARACTERS)
                return span, CHARACTERS if is_plain else counting
        return None


def format_counting(counting: Counting) -> str:
    """As a recipe has it."""
    return f"[{', '.join(counting or ['characters'])}]"


def normalise_quote(text: str) -> str:
    """Without the differences that tools make when they quote a text."""
    return _BLANK.sub("", unicodedata.normalize("NFKC", text)).casefold()


def fits_better(marks: Sequence[Mark], rival: Counting, usual: Counting = CHARACTERS) -> bool:
    """Whether the `rival` puts two more of the spans' edges at the edges of words."""
    return _stray_edges(marks, rival) + 2 <= _stray_edges(marks, usual)


def _by_word_edges(marks: Sequence[Mark], rivals: Sequence[Counting]) -> Counting:
    """Characters, unless another counting fits clearly better."""
    texts = {mark.text for mark in marks}
    uneven = {word for word, pattern in _UNEVEN.items() if any(map(pattern.search, texts))}
    if not (rivals := [rival for rival in rivals if uneven.issuperset(rival)]):
        return CHARACTERS
    best = min(rivals, key=lambda rival: _stray_edges(marks, rival))
    if not fits_better(marks, best):
        for rival in (rival for rival in rivals if rival in _BROWSERS):
            if (moved := _moved(marks, CHARACTERS, rival)) and not _stray_edges(moved, rival):
                raise UnknownCounting(moved[0], [CHARACTERS, rival])
        return CHARACTERS
    moved = _moved(marks, CHARACTERS, best)
    if 4 * _stray_edges(moved, best) > _stray_edges(moved, CHARACTERS):
        raise UnknownCounting(moved[0], [CHARACTERS, best])
    for rival in rivals:
        if (moved := _moved(marks, best, rival)) and not fits_better(moved, best, rival):
            raise UnknownCounting(moved[0], [best, rival])
    return best


def _refuse_short_spans(marks: Sequence[Mark], counting: Counting) -> None:
    """Most lack their word's last or first letter. That may be an affix, so it is not mended."""
    spans = [(mark, span) for mark in marks if (span := _in_characters(mark, counting))]
    early = [mark for mark, (_, end) in spans if _LAST_LETTER.match(mark.text, end - 1)]
    late = [
        mark for mark, (start, _) in spans if start and _FIRST_LETTER.match(mark.text, start - 1)
    ]
    for short, rivals in ((early, _EDGES[1:2]), (late, _EDGES[2:])):
        if len(short) > max(1, len(marks) / 2):
            raise UnknownCounting(short[0], [counting, *(counting + rival for rival in rivals)])


def _moved(marks: Sequence[Mark], one: Counting, other: Counting) -> list[Mark]:
    return [mark for mark in marks if _in_characters(mark, one) != _in_characters(mark, other)]


def _stray_edges(marks: Sequence[Mark], counting: Counting) -> int:
    """The edges that cut a word or take in a space. A span outside its text has two."""
    count = 0
    for mark in marks:
        if not (span := _in_characters(mark, counting)):
            count += 2
            continue
        text, (start, end) = mark.text, span
        count += text[start].isspace() or bool(start and _WITHIN_A_WORD.match(text, start - 1))
        count += text[end - 1].isspace() or bool(_WITHIN_A_WORD.match(text, end - 1))
    return count


def _quoted_span(mark: Mark, counting: Counting) -> tuple[int, int] | None:
    """Without white space at its ends. None unless it covers the quote."""
    if not (span := _in_characters(mark, counting)):
        return None
    part = mark.text[span[0] : span[1]]
    if part != mark.quote and normalise_quote(part) != normalise_quote(mark.quote or ""):
        return None
    return (span[1] - len(part.lstrip()), span[0] + len(part.rstrip())) if part.strip() else span


def _in_characters(mark: Mark, counting: Counting) -> tuple[int, int] | None:
    """None if it leaves the text, or cuts a character."""
    first = 1 if "from-1" in counting else 0
    if (start := _character_at(mark.text, mark.start - first, counting)) is None:
        return None
    if mark.end is None:
        end = start + len(mark.quote or "")
    else:
        last = mark.end + 1 if "inclusive" in counting else mark.end
        end = _character_at(mark.text, last - first, counting)
    return (start, end) if end is not None and start < end <= len(mark.text) else None


def _character_at(text: str, offset: int, counting: Counting) -> int | None:
    offsets = _offsets_of(text, tuple(word for word in counting if word in _UNEVEN))
    if offsets is None:
        return offset if 0 <= offset <= len(text) else None
    at = int(offsets.searchsorted(offset, "right")) - 1  # past an LF that has no width
    return at if at >= 0 and offsets[at] == offset else None


@lru_cache(16)
def _offsets_of(text: str, counting: Counting) -> np.ndarray | None:
    """Of each character and of the text's end. None if every character counts as one."""
    if not any(_UNEVEN[word].search(text) for word in counting):
        return None
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    widths = np.ones(len(codes), np.int64)
    if "utf-16" in counting:
        widths += codes > 0xFFFF
    if "utf-8" in counting:
        widths += np.searchsorted([0x80, 0x800, 0x10000], codes, "right")
    for word, width in (("crlf-as-one", 0), ("lf-as-two", 2)):
        if word in counting:
            widths[[match.end() - 1 for match in _UNEVEN[word].finditer(text)]] = width
    return np.concatenate([[0], widths.cumsum()])
