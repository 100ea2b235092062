"""Parses the spans that a labelled file gives as offsets, and places them in their text."""

from collections.abc import Sequence

from ..offsets import (
    CHARACTERS,
    AmbiguousOffsets,
    CharSpan,
    Mark,
    Offsets,
    format_convention,
    normalise_quote,
)
from ..readers.records import JsonObject
from ..readers.values import stringify
from .files import LabelledFile

START_KEYS = ("start", "start_offset", "begin", "start_char", "char_start", "startOffset")
END_KEYS = ("end", "end_offset", "end_char", "char_end", "endOffset")
LABEL_KEYS = ("label", "labels", "type", "tag", "entity_group", "entity")
# Like `text`, these may quote a span. But they may also name its entity in other words, so they
# count only if the text contains them.
SURFACE_KEYS = ("span_text", "surface", "quote", "mention", "word")
_QUOTE_KEYS = (*SURFACE_KEYS, "name", "value")


def first_value(span: JsonObject, keys: Sequence[str]) -> object:
    """The value of the first of these keys that the span has, or None."""
    return next((span[key] for key in keys if key in span), None)


def parse_mark(
    file: LabelledFile, span: object, text: str, quote_keys: Sequence[str] = _QUOTE_KEYS
) -> Mark:
    """Accepts an object, or a list of a start, an end, and perhaps a label and a quote."""
    quote = None
    edges = []
    possible_quotes = []
    if isinstance(span, dict):
        edges = [first_value(span, START_KEYS), first_value(span, END_KEYS)]
        if edges == [None, None] and isinstance(span.get("span"), list | tuple):
            edges = span["span"]
        quote = span.get("text")
        possible_quotes = [span.get(key) for key in quote_keys]
    elif isinstance(span, list | tuple):
        edges = span[:2]
        possible_quotes = span[3:4]
    digits = [stringify(edge).strip().removesuffix(".0") for edge in edges]
    if len(digits) != 2 or not all(map(str.isdecimal, digits)):
        raise ValueError(f"{stringify(span)[:60]} is not a span with a start and an end.")
    if not isinstance(quote, str) or not quote.strip():
        quote = next((value for value in possible_quotes if _is_part_of(value, text)), None)
    start, end = map(int, digits)
    return Mark(text, start, end, quote, file.line)


def _is_part_of(quote: object, text: str) -> bool:
    return isinstance(quote, str) and bool(quote.strip()) and quote in text


def infer_offsets(file: LabelledFile, marks: Sequence[Mark]) -> Offsets:
    configured = None
    if file.settings.offsets:
        configured = tuple(rule for rule in file.settings.offsets if rule != "characters")
    try:
        return Offsets(marks, configured)
    except AmbiguousOffsets as error:
        file.line = error.line
        choices = [f"offsets: {format_convention(convention)}" for convention in error.conventions]
        raise ValueError(
            f"{error} Say how this file counts, with {' or '.join(choices)}."
        ) from None


def find_span(file: LabelledFile, offsets: Offsets, mark: Mark) -> CharSpan | None:
    file.line = mark.line
    placed = offsets.place(mark)
    if not placed:
        return None
    span, convention = placed
    if convention != CHARACTERS and not file.settings.offsets:
        file.count_flaw(f"Spans whose offsets were read as {format_convention(convention)}")
    return span


def require_span(file: LabelledFile, offsets: Offsets, mark: Mark) -> CharSpan:
    if span := find_span(file, offsets, mark):
        return span
    text, start, end, quote, _ = mark
    if not quote:
        raise ValueError(
            f"[{start}, {end}] is not a span within the text's {len(text)} characters. "
            "Mend it, or set offsets if the file counts in another way."
        )
    raise ValueError(
        f"the span from {start} to {end} quotes {quote[:50]!r}, and the text has "
        f"{text[start:end][:50]!r} there. It fits no other way of counting either. If the text "
        "was changed after it was labelled, export it again."
    )


def trim_mention(text: str, span: CharSpan) -> CharSpan:
    """The span without the white space at its ends."""
    start, end = span
    covered = text[start:end]
    if not covered.strip():
        raise ValueError(f"the span from {start} to {end} covers only white space. Mend it.")
    return end - len(covered.lstrip()), start + len(covered.rstrip())


def span_of_words(mark: Mark, words: Sequence[Sequence[int]]) -> CharSpan | None:
    """Places a mark whose offsets count words. A quote may show that its end is inclusive."""
    assert mark.end is not None
    word_ends = [mark.end, mark.end + 1] if mark.quote else [mark.end]
    for word_end in word_ends:
        if mark.start < word_end <= len(words):
            char_start, char_end = words[mark.start][0], words[word_end - 1][1]
            covered = mark.text[char_start:char_end]
            if not mark.quote or normalise_quote(covered) == normalise_quote(mark.quote):
                return char_start, char_end
    return None
