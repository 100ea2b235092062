"""The words and spans of an example."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import regex

from ..readers.fields import stringify, value_at
from ..readers.tabular.printed import parse_printed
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
    """Each mark is a word, and so is each Chinese or Japanese character."""
    if text.isascii() or orthography is Orthography.LEGACY:
        return [match.span() for match in _WORD.finditer(text)]
    places = [*orthography.essential_places(text), len(text)]
    plain = "".join(text[at] for at in places[:-1]).replace(ZERO_WIDTH_SPACE, " ")
    spans = []
    for first, last in _plain_words(plain):
        end = places[last]
        while orthography.role(text[end - 1]) is Role.INVISIBLE:
            end -= 1
        spans.append((places[first], end))
    return spans


def _plain_words(text: str) -> Iterator[tuple[int, int]]:
    for match in _WORD.finditer(text):
        if _SOUTHEAST_ASIAN.search(match[0]):
            words = segment([match[0]], ICU, (), Orthography.UNICODE)
            yield from pairwise(accumulate(map(len, words), initial=match.start()))
        else:
            yield match.span()


def words_in(example: Example) -> list[str]:
    return [example["text"][start:end] for start, end in spans_in(example)]


def spans_in(example: Example) -> list[Span]:
    return example["words"] if "words" in example else find_words(example["text"])


def joined(words: Sequence[str]) -> Example:
    ends = accumulate(len(word) + 1 for word in words)
    spans = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
    return {"text": " ".join(words), "words": spans}


def text_at(fields: dict[str, Any], name: str | None) -> str:
    value = value_at(fields, name) if name else None
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)
    if isinstance(value, dict | list):
        raise ValueError(f"{name} is no text.")
    return "" if value is None or value != value else stringify(value)


def list_at(fields: dict[str, Any], name: str | None, between: str = r"\s+") -> list[Any]:
    """A table's cell has it as a program prints it, or with something `between`."""
    value = value_at(fields, name) if name else None
    if isinstance(value, str):
        listed = parse_printed(value)
        return listed if isinstance(listed, list) else [*filter(None, re.split(between, value))]
    if not isinstance(value, list | None):
        raise ValueError(f"{name} is no list.")
    return value or []
