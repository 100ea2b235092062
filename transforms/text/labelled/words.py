"""Finds an example's words, and reads texts and lists from a record's fields."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import regex

from ..readers.records import JsonObject
from ..readers.tabular.printed import parse_printed
from ..readers.values import is_null, stringify, value_at
from ..words.orthography import SOUTHEAST_ASIAN, ZERO_WIDTH_SPACE, Orthography, Role
from ..words.segmenters import ICU, segment
from .files import Example

Span = Sequence[int]
TEXT_COLUMNS = ("text", "sentence", "content", "body")
WORD_COLUMNS = ("words", "tokens", "token", "word")
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_SOUTHEAST_ASIAN = regex.compile(SOUTHEAST_ASIAN, regex.V1)
_WORD = regex.compile(
    rf"(?V1)\w+?(?=n['’]t\b)|n['’]t\b|\b['’](?:s|re|ve|ll|d|m)\b|[\w--[{UNSPACED}]]+|\S\p{{M}}*"
)


def find_words(text: str, orthography: Orthography = Orthography.UNICODE) -> list[Span]:
    """Each punctuation mark is a word, and so is each Chinese or Japanese character."""
    if text.isascii() or orthography is Orthography.LEGACY:
        return [match.span() for match in _WORD.finditer(text)]
    # Words are found among the essential characters, and then mapped back to the whole text.
    offsets = [*orthography.essential_positions(text), len(text)]
    essential = "".join(text[offset] for offset in offsets[:-1]).replace(ZERO_WIDTH_SPACE, " ")
    spans = []
    for essential_start, essential_end in _segment_words(essential):
        end = offsets[essential_end]
        while orthography.role(text[end - 1]) is Role.INVISIBLE:
            end -= 1
        spans.append((offsets[essential_start], end))
    return spans


def _segment_words(text: str) -> Iterator[tuple[int, int]]:
    for match in _WORD.finditer(text):
        if _SOUTHEAST_ASIAN.search(match[0]):
            words = segment([match[0]], ICU, (), Orthography.UNICODE)
            yield from pairwise(accumulate(map(len, words), initial=match.start()))
        else:
            yield match.span()


def words_in(example: Example) -> list[str]:
    return [example["text"][start:end] for start, end in word_spans_of(example)]


def word_spans_of(example: Example) -> list[Span]:
    return example["words"] if "words" in example else find_words(example["text"])


def example_from_words(words: Sequence[str]) -> Example:
    """Makes an example of words that are already split, with a space between each two."""
    spans = []
    start = 0
    for word in words:
        end = start + len(word)
        spans.append((start, end))
        start = end + 1
    return {"text": " ".join(words), "words": spans}


def text_at(fields: JsonObject, name: str | None) -> str:
    """A field as text. It is empty if the field is missing or null, or if there is no `name`."""
    value = value_at(fields, name) if name else None
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)
    if isinstance(value, dict | list):
        raise ValueError(f"{name} is not text.")
    return "" if is_null(value) else stringify(value)


def list_at(fields: JsonObject, name: str | None, separator: str = r"\s+") -> list[Any]:
    """A field as a list. A string is parsed as a printed list, or else split at `separator`."""
    value = value_at(fields, name) if name else None
    if isinstance(value, str):
        parsed = parse_printed(value)
        if isinstance(parsed, list):
            return parsed
        return [item for item in re.split(separator, value) if item]
    if not isinstance(value, list | None):
        raise ValueError(f"{name} is not a list.")
    return value or []
