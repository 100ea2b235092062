"""Word edges in the languages that are written without spaces."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any

import regex
from ahocorasick_rs import AhoCorasick, MatchKind

from ....schemas.errors import TextmillError
from .orthography import SOUTHEAST_ASIAN, Orthography

ICU = "icu"
LONGEST_RUN = 4000  # characters that a segmenter is given at once
_SCRIPT_RUN = regex.compile(f"({SOUTHEAST_ASIAN}+)|[^{SOUTHEAST_ASIAN}]+", regex.V1)

# The lengths of the words of a run of letters.
Segmenter = Callable[[str], Iterable[int]]


def _need(module: str, language: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise TextmillError(
            f"A document is in {language.title()}, whose words need a segmenter. Install "
            f"textmill with its extra `{language}`, as in: pip install '.[{language}]'. Or "
            "set words.segmenter to the one language of your text, or to none, and each run of "
            "letters is one word."
        ) from None


def chinese() -> Segmenter:
    """jieba knows only simplified characters, so it is shown those, one for one."""
    jieba, simplified = _need("rjieba", "chinese"), _simplified()
    return lambda run: map(len, jieba.cut(run.translate(simplified)))


@cache
def _simplified() -> dict[int, str]:
    points = range(0x3400, 0xA000)
    converter = _need("opencc", "chinese").OpenCC("t2s")
    converted = converter.convert(" ".join(map(chr, points))).split(" ")
    return {point: new for point, new in zip(points, converted, strict=True) if len(new) == 1}


def japanese() -> Segmenter:
    """Sudachi's middle units, which keep affixes on their words but take long compounds apart."""
    tokenizer = _sudachi().tokenizer("B", fields=set())
    return lambda run: (len(word) for word in tokenizer.tokenize(run))


@cache
def _sudachi() -> Any:
    _need("sudachidict_core", "japanese")
    return _need("sudachipy", "japanese").Dictionary(dict="core")


def southeast_asian() -> Segmenter:
    """Thai, Lao, Khmer and Burmese. ICU would leave one joined to a Latin word or a number."""
    from icu4py.breakers import WordBreaker

    def lengths(run: str) -> Iterator[int]:
        for part in _SCRIPT_RUN.finditer(run):
            yield from map(len, WordBreaker(part[0], "und") if part[1] else [part[0]])

    return lengths


SEGMENTERS = {"chinese": chinese, "japanese": japanese, ICU: southeast_asian}


def segment(
    runs: Iterable[str], name: str, dictionary: tuple[str, ...], orthography: Orthography
) -> Iterator[str]:
    """The words that the runs are made of. The segmenter is shown no optional characters."""
    segmenter = SEGMENTERS[name]()
    listed = _matcher(dictionary) if dictionary else None

    def unlisted(text: str) -> Iterator[int]:
        for start in range(0, len(text), LONGEST_RUN):
            yield from segmenter(text[start : start + LONGEST_RUN])

    def lengths(run: str) -> Iterator[int]:
        at = 0
        for _, start, end in listed.find_matches_as_indexes(run) if listed else ():
            yield from unlisted(run[at:start])
            yield end - start
            at = end
        yield from unlisted(run[at:])

    for run in runs:
        places = orthography.essential_places(run)
        plain = run if len(places) == len(run) else "".join(run[at] for at in places)
        cuts = [places[end] for end in accumulate(lengths(plain)) if end < len(plain)]
        yield from (run[start:end] for start, end in pairwise([0, *cuts, len(run)]))


@lru_cache(2)
def _matcher(dictionary: tuple[str, ...]) -> AhoCorasick:
    return AhoCorasick(list(dictionary), MatchKind.LeftmostLongest)
