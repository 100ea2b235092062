"""Cuts a text into passages that a model reads whole."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import regex

FILL = 0.85  # of a model's length, which leaves room to end a passage at a good place
# From the best place to cut to the worst.
_BREAKS = [
    regex.compile(pattern)
    for pattern in (r"\n\s*\n", r"(?<=\p{Sentence_Terminal})\s|(?<=[。！？])|\n", r"\s", r"\X\K")
]

Span = tuple[int, int]


def fitting_spans(text: str, fullness: Callable[[str], float]) -> list[Span]:
    """`fullness` is a text's length as a share of the model's. Only white space is left out."""
    return list(_spans(text, 0, len(text), fullness)) or [(0, len(text))]


def _spans(text: str, start: int, end: int, fullness: Callable[[str], float]) -> Iterator[Span]:
    piece = text[start:end]
    start, end = end - len(piece.lstrip()), start + len(piece.rstrip())
    if start >= end:
        return
    share = fullness(text[start:end])
    if share <= 1 or end - start == 1:
        yield start, end
        return
    count = min(math.ceil(share / FILL), end - start)
    reach = int((1 - FILL) * (end - start) / count)
    aims = (start + (end - start) * index // count for index in range(1, count))
    for first, last in pairwise([start, *(_break_near(text, aim, reach) for aim in aims), end]):
        yield from _spans(text, first, last, fullness)


def _break_near(text: str, aim: int, reach: int) -> int:
    for pattern in _BREAKS:
        if places := [match.start() for match in pattern.finditer(text, aim - reach, aim + reach)]:
            return min(places, key=lambda place: abs(place - aim))
    return aim
