"""The documents that the standoff formats share, and how their mentions are placed in the text."""

import unicodedata
from typing import NamedTuple

from ...offsets import CharSpan, Mark, Offsets, normalise_quote
from ..files import LabelledFile
from ..marks import find_span, require_span


class AnnotatedMention(NamedTuple):
    char_start: int
    char_end: int
    entity_type: str
    ids: list[str]  # These are as the file writes them, so they may include NIL and its like.


class AnnotatedDocument(NamedTuple):
    text: str
    mentions: list[AnnotatedMention]
    line: int


def place_quoted(file: LabelledFile, offsets: Offsets, mark: Mark) -> CharSpan:
    """Like `require_span`, but allows for exports that drop or replace a quote's punctuation."""
    if span := find_span(file, offsets, mark):
        return span
    if mark.quote and (placed := offsets.place(mark._replace(quote=None))):
        (start, end), _ = placed
        letters = _without_punctuation(mark.text[start:end])
        if letters and letters == _without_punctuation(mark.quote):
            file.count_flaw("Mentions that differ from the text at their offsets in punctuation")
            return start, end
    return require_span(file, offsets, mark)


def _without_punctuation(text: str) -> str:
    return "".join(
        character
        for character in normalise_quote(text)
        if not unicodedata.category(character).startswith("P")
    )
