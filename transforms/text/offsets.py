"""Converts the offsets that other tools write to half-open ranges of characters.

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

# A convention is the set of rules by which a tool counts, named as in a task's `offsets` setting.
# With no rules, it counts as Python does.
Convention = tuple[str, ...]
CharSpan = tuple[int, int]

CHARACTERS: Convention = ()
UTF_16: Convention = ("utf-16",)
_UNITS = [CHARACTERS, UTF_16, ("utf-8",)]
_NEWLINES = [(), ("crlf-as-one",), ("lf-as-two",)]
_INCLUSIVE_END = [("inclusive",)]
_FROM_ONE = [("from-1", "inclusive"), ("from-1",)]
_EDGES = [(), *_INCLUSIVE_END, *_FROM_ONE]
# The conventions with the fewest rules come first, and win a tie.
_CONVENTIONS = sorted(
    (unit + newlines + edges for unit, newlines, edges in product(_UNITS, _NEWLINES, _EDGES)),
    key=len,
)
_HALF_OPEN = [
    convention
    for convention in _CONVENTIONS
    if convention != CHARACTERS and "inclusive" not in convention and "from-1" not in convention
]
# For each rule, these are the characters whose width is not one.
_AFFECTED_BY_RULE = {
    "utf-16": re.compile("[\U00010000-\U0010ffff]"),
    "utf-8": re.compile("[^\0-\x7f]"),
    "crlf-as-one": re.compile("\r\n"),
    "lf-as-two": re.compile("(?<!\r)\n"),
}
# If one of the conventions of browsers fits as well as characters do, either may be meant.
_BROWSER_CONVENTIONS = [UTF_16, ("crlf-as-one",), ("utf-16", "crlf-as-one")]
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
_WITHIN_A_WORD = regex.compile(rf"(?V1)[\w--[{_UNSPACED}]]{{2}}")
_LAST_LETTER = regex.compile(r"[\p{Lu}\p{Ll}]{2}(?!\w)")
_FIRST_LETTER = regex.compile(r"(?<!\w)[\p{Lu}\p{Ll}]{2}")
_BLANK = re.compile(r"\s|\\[nr]")  # Label Studio quotes a line break as a backslash and an n.


class Mark(NamedTuple):
    """A span with its offsets as a file gives them, in a convention that is not yet known."""

    text: str
    start: int
    end: int | None  # This is None if only the quote says where the span ends.
    quote: str | None  # The file says that the span covers this text.
    line: int


class AmbiguousOffsets(ValueError):
    def __init__(self, mark: Mark, conventions: Sequence[Convention]):
        self.line = mark.line
        self.conventions = conventions
        spans = filter(None, (_to_characters(mark, convention) for convention in conventions))
        readings = " or ".join(repr(mark.text[start:end][:50]) for start, end in spans)
        super().__init__(f"the span from {mark.start} to {mark.end} may be {readings}.")


class Offsets:
    """Infers the convention of one file's marks from their quotes, or else from word boundaries."""

    def __init__(self, marks: Sequence[Mark], told: Convention | None = None):
        """`told` is the configured convention. Without one, this may raise AmbiguousOffsets."""
        quoted = [mark for mark in marks if mark.quote]
        unquoted = [mark for mark in marks if not mark.quote]
        self._for_quoted = _rank_by_quotes(quoted, preferred=CHARACTERS if told is None else told)
        if told is not None:
            self._for_unquoted = told
        elif not unquoted or self._for_quoted[0] != CHARACTERS:
            self._for_unquoted = self._for_quoted[0]
        else:
            rivals = [convention for convention in _HALF_OPEN if _fits_quotes(quoted, convention)]
            self._for_unquoted = _infer_from_word_boundaries(unquoted, rivals)
            if not quoted:
                _refuse_off_by_one(unquoted, self._for_unquoted)

    def place(self, mark: Mark) -> tuple[CharSpan, Convention] | None:
        """The mark's characters and the convention that gave them, or None if none fits."""
        convert = _quoted_span if mark.quote else _to_characters
        conventions = self._for_quoted if mark.quote else [self._for_unquoted]
        for convention in conventions:
            if span := convert(mark, convention):
                is_unchanged = convention == CHARACTERS or span == convert(mark, CHARACTERS)
                return span, CHARACTERS if is_unchanged else convention
        return None


def format_convention(convention: Convention) -> str:
    """Spells a convention as the value of `offsets` in a recipe."""
    return f"[{', '.join(convention or ['characters'])}]"


def normalise_quote(text: str) -> str:
    """Removes the differences that tools introduce when they quote a text."""
    return _BLANK.sub("", unicodedata.normalize("NFKC", text)).casefold()


def fits_better(
    marks: Sequence[Mark], rival: Convention, baseline: Convention = CHARACTERS
) -> bool:
    """Whether the `rival` puts at least two more of the spans' edges on word boundaries."""
    return _misaligned_edges(marks, rival) + 2 <= _misaligned_edges(marks, baseline)


def _fits_quotes(marks: Sequence[Mark], convention: Convention) -> bool:
    return all(_quoted_span(mark, convention) for mark in marks)


def _rank_by_quotes(marks: Sequence[Mark], preferred: Convention) -> list[Convention]:
    """The conventions to try, best first. If the preferred one fits every quote, it is enough."""
    if _fits_quotes(marks, preferred):
        return [preferred]
    votes = Counter(
        convention
        for mark in marks
        for convention in _CONVENTIONS
        if _quoted_span(mark, convention)
    )
    return sorted(_CONVENTIONS, key=lambda convention: -votes[convention])


def _infer_from_word_boundaries(marks: Sequence[Mark], rivals: Sequence[Convention]) -> Convention:
    """Chooses characters unless a rival fits clearly better, and raises if it is a close call."""
    texts = {mark.text for mark in marks}
    relevant_rules = {
        rule for rule, pattern in _AFFECTED_BY_RULE.items() if any(map(pattern.search, texts))
    }
    rivals = [rival for rival in rivals if relevant_rules.issuperset(rival)]
    if not rivals:
        return CHARACTERS

    best = min(rivals, key=lambda rival: _misaligned_edges(marks, rival))
    if not fits_better(marks, best):
        for rival in rivals:
            if rival in _BROWSER_CONVENTIONS:
                disputed = _disputed(marks, CHARACTERS, rival)
                if disputed and not _misaligned_edges(disputed, rival):
                    raise AmbiguousOffsets(disputed[0], [CHARACTERS, rival])
        return CHARACTERS

    # The winner must mend three quarters of the misaligned edges, and clearly beat each rival.
    disputed = _disputed(marks, CHARACTERS, best)
    if 4 * _misaligned_edges(disputed, best) > _misaligned_edges(disputed, CHARACTERS):
        raise AmbiguousOffsets(disputed[0], [CHARACTERS, best])
    for rival in rivals:
        disputed = _disputed(marks, best, rival)
        if disputed and not fits_better(disputed, best, baseline=rival):
            raise AmbiguousOffsets(disputed[0], [best, rival])
    return best


def _refuse_off_by_one(marks: Sequence[Mark], convention: Convention) -> None:
    """Raises if most spans lack their word's last or first letter.

    That letter may be an affix which was left out on purpose, so the spans are not corrected.
    """
    ending_early = []
    starting_late = []
    for mark in marks:
        if span := _to_characters(mark, convention):
            start, end = span
            if _LAST_LETTER.match(mark.text, end - 1):
                ending_early.append(mark)
            if start and _FIRST_LETTER.match(mark.text, start - 1):
                starting_late.append(mark)
    for suspects, edge_rules in ((ending_early, _INCLUSIVE_END), (starting_late, _FROM_ONE)):
        if len(suspects) > max(1, len(marks) / 2):
            rivals = [convention + rules for rules in edge_rules]
            raise AmbiguousOffsets(suspects[0], [convention, *rivals])


def _disputed(marks: Sequence[Mark], first: Convention, second: Convention) -> list[Mark]:
    """The marks on which two conventions disagree."""
    return [mark for mark in marks if _to_characters(mark, first) != _to_characters(mark, second)]


def _misaligned_edges(marks: Sequence[Mark], convention: Convention) -> int:
    """Counts the edges that cut a word or include a space. A span outside its text counts twice."""
    count = 0
    for mark in marks:
        span = _to_characters(mark, convention)
        if not span:
            count += 2
            continue
        text = mark.text
        start, end = span
        if text[start].isspace() or (start and _WITHIN_A_WORD.match(text, start - 1)):
            count += 1
        if text[end - 1].isspace() or _WITHIN_A_WORD.match(text, end - 1):
            count += 1
    return count


def _quoted_span(mark: Mark, convention: Convention) -> CharSpan | None:
    """The span without surrounding white space, or None if it does not cover the mark's quote."""
    span = _to_characters(mark, convention)
    if not span:
        return None
    start, end = span
    covered = mark.text[start:end]
    if covered != mark.quote and normalise_quote(covered) != normalise_quote(mark.quote or ""):
        return None
    if not covered.strip():
        return span
    return end - len(covered.lstrip()), start + len(covered.rstrip())


def _to_characters(mark: Mark, convention: Convention) -> CharSpan | None:
    """Returns None if the span is empty, leaves the text or cuts a character."""
    origin = 1 if "from-1" in convention else 0
    start = _character_at(mark.text, mark.start - origin, convention)
    if start is None:
        return None
    if mark.end is None:
        end = start + len(mark.quote or "")
    else:
        exclusive_end = mark.end + 1 if "inclusive" in convention else mark.end
        end = _character_at(mark.text, exclusive_end - origin, convention)
    return (start, end) if end is not None and start < end <= len(mark.text) else None


def _character_at(text: str, offset: int, convention: Convention) -> int | None:
    width_rules = tuple(rule for rule in convention if rule in _AFFECTED_BY_RULE)
    offsets = _character_offsets(text, width_rules)
    if offsets is None:
        return offset if 0 <= offset <= len(text) else None
    index = int(offsets.searchsorted(offset, "right")) - 1  # This skips an LF that has no width.
    return index if index >= 0 and offsets[index] == offset else None


@lru_cache(16)
def _character_offsets(text: str, rules: Convention) -> np.ndarray | None:
    """The offset of each character and of the text's end, or None if every width is one."""
    if not any(_AFFECTED_BY_RULE[rule].search(text) for rule in rules):
        return None
    code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
    widths = np.ones(len(code_points), np.int64)
    if "utf-16" in rules:
        widths += code_points > 0xFFFF
    if "utf-8" in rules:
        widths += np.searchsorted([0x80, 0x800, 0x10000], code_points, "right")
    for rule, lf_width in (("crlf-as-one", 0), ("lf-as-two", 2)):
        if rule in rules:
            widths[[match.end() - 1 for match in _AFFECTED_BY_RULE[rule].finditer(text)]] = lf_width
    return np.concatenate([[0], widths.cumsum()])
