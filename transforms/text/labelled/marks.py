"""The spans that a labelled file gives by their offsets."""

from collections.abc import Sequence
from typing import Any

from ..offsets import CHARACTERS, Mark, Offsets, UnknownCounting, format_counting, normalise_quote
from ..readers.fields import stringify
from .files import LabelledFile

START_KEYS = ("start", "start_offset", "begin", "start_char", "char_start", "startOffset")
END_KEYS = ("end", "end_offset", "end_char", "char_end", "endOffset")
LABEL_KEYS = ("label", "labels", "type", "tag", "entity_group", "entity")
# Beside `text`, these may quote a span. They may also name its entity in other words.
_QUOTES = ("span_text", "surface", "quote", "mention", "word", "name", "value")


def parse_mark(file: LabelledFile, given: Any, text: str) -> Mark:
    """From an object, or from a list of a start, an end, and perhaps a label and a quote."""
    quote, edges, others = None, [], []
    if isinstance(given, dict):
        edges = [
            next((given[k] for k in keys if k in given), None) for keys in (START_KEYS, END_KEYS)
        ]
        quote, others = given.get("text"), [*map(given.get, _QUOTES)]
    elif isinstance(given, list | tuple):
        edges, others = given[:2], given[3:4]
    digits = [stringify(edge).strip().removesuffix(".0") for edge in edges]
    if len(digits) != 2 or not all(map(str.isdecimal, digits)):
        raise ValueError(f"{stringify(given)[:60]} is no span with a start and an end.")
    if not isinstance(quote, str) or not quote.strip():
        quote = next((other for other in others if _is_within(other, text)), None)
    return Mark(text, int(digits[0]), int(digits[1]), quote, file.line)


def _is_within(quote: Any, text: str) -> bool:
    return isinstance(quote, str) and bool(quote.strip()) and quote in text


def infer_offsets(file: LabelledFile, marks: Sequence[Mark]) -> Offsets:
    rules = file.settings.offsets
    try:
        return Offsets(marks, tuple(r for r in rules if r != "characters") if rules else None)
    except UnknownCounting as error:
        file.line = error.line
        choices = " or ".join(
            f"offsets: {format_counting(counting)}" for counting in error.countings
        )
        raise ValueError(f"{error} Say how this file counts, with {choices}.") from None


def find_span(file: LabelledFile, offsets: Offsets, mark: Mark) -> tuple[int, int] | None:
    file.line = mark.line
    if not (placed := offsets.place(mark)):
        return None
    span, counting = placed
    if counting != CHARACTERS and not file.settings.offsets:
        file.count_flaw(f"Spans whose offsets were read as {format_counting(counting)}")
    return span


def require_span(file: LabelledFile, offsets: Offsets, mark: Mark) -> tuple[int, int]:
    if span := find_span(file, offsets, mark):
        return span
    text, start, end, quote, _ = mark
    if not quote:
        raise ValueError(
            f"[{start}, {end}] is no start and end within the text's {len(text)} characters. "
            "Mend it, or set offsets if the file counts in another way."
        )
    raise ValueError(
        f"the span from {start} to {end} quotes {quote[:50]!r}, and the text has "
        f"{text[start:end][:50]!r} there. It fits no other way of counting either. If the text "
        "was changed after it was labelled, export it again."
    )


def span_of_words(mark: Mark, words: Sequence[Sequence[int]]) -> tuple[int, int] | None:
    """Its characters, if its offsets count words. A quote may show that its end is inclusive."""
    assert mark.end is not None
    for end in (mark.end, mark.end + 1) if mark.quote else (mark.end,):
        if mark.start < end <= len(words):
            first, last = words[mark.start][0], words[end - 1][1]
            if not mark.quote or normalise_quote(mark.text[first:last]) == normalise_quote(
                mark.quote
            ):
                return first, last
    return None
