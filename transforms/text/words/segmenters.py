"""Word edges in the languages that are written without spaces."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any

import regex
from ahocorasick_rs import AhoCorasick, MatchKind

from ....schemas.errors import TextmillError
from .orthography import SOUTHEAST_ASIAN, Orthography

ICU = "icu"
MAX_RUN_CHARACTERS = 4000  # A longer run goes to the segmenter in parts.
_SCRIPT_RUN = regex.compile(
    f"(?P<southeast_asian>{SOUTHEAST_ASIAN}+)|[^{SOUTHEAST_ASIAN}]+", regex.V1
)

# Takes a run of letters, and gives the lengths of its words.
Segmenter = Callable[[str], Iterable[int]]


def _import_extra(module: str, language: str) -> ModuleType:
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
    jieba = _import_extra("rjieba", "chinese")
    simplified = _simplified_characters()
    return lambda run: map(len, jieba.cut(run.translate(simplified)))


@cache
def _simplified_characters() -> dict[int, str]:
    points = range(0x3400, 0xA000)
    converter = _import_extra("opencc", "chinese").OpenCC("t2s")
    converted = converter.convert(" ".join(map(chr, points))).split(" ")
    return {point: new for point, new in zip(points, converted, strict=True) if len(new) == 1}


def japanese() -> Segmenter:
    """Uses Sudachi's middle units, which keep affixes on their words but split long compounds."""
    tokenizer = _sudachi_dictionary().tokenizer("B", fields=set())
    return lambda run: (len(word) for word in tokenizer.tokenize(run))


@cache
def _sudachi_dictionary() -> Any:
    _import_extra("sudachidict_core", "japanese")
    return _import_extra("sudachipy", "japanese").Dictionary(dict="core")


def southeast_asian() -> Segmenter:
    """Segments Thai, Lao, Khmer and Burmese with ICU."""
    from icu4py.breakers import WordBreaker

    def lengths(run: str) -> Iterator[int]:
        # ICU alone would leave a word of these scripts joined to a Latin word or a number.
        for match in _SCRIPT_RUN.finditer(run):
            if match["southeast_asian"]:
                yield from map(len, WordBreaker(match[0], "und"))
            else:
                yield len(match[0])

    return lengths


SEGMENTERS = {"chinese": chinese, "japanese": japanese, ICU: southeast_asian}


def segment(
    runs: Iterable[str], name: str, dictionary: tuple[str, ...], orthography: Orthography
) -> Iterator[str]:
    """Yields the words of the runs. The segmenter is shown no optional characters."""
    segmenter = SEGMENTERS[name]()
    matcher = _dictionary_matcher(dictionary) if dictionary else None
    for run in runs:
        positions = orthography.essential_positions(run)
        plain = run if len(positions) == len(run) else "".join(run[at] for at in positions)
        word_ends = accumulate(_word_lengths(plain, segmenter, matcher))
        cuts = [positions[end] for end in word_ends if end < len(plain)]
        yield from (run[start:end] for start, end in pairwise([0, *cuts, len(run)]))


def _word_lengths(run: str, segmenter: Segmenter, matcher: AhoCorasick | None) -> Iterator[int]:
    """The words of the user's dictionary stay whole, and the segmenter divides what is between."""
    matches = matcher.find_matches_as_indexes(run) if matcher else []
    done = 0
    for _, start, end in matches:
        yield from _segment_in_parts(run[done:start], segmenter)
        yield end - start
        done = end
    yield from _segment_in_parts(run[done:], segmenter)


def _segment_in_parts(text: str, segmenter: Segmenter) -> Iterator[int]:
    for start in range(0, len(text), MAX_RUN_CHARACTERS):
        yield from segmenter(text[start : start + MAX_RUN_CHARACTERS])


@lru_cache(2)
def _dictionary_matcher(dictionary: tuple[str, ...]) -> AhoCorasick:
    return AhoCorasick(list(dictionary), MatchKind.LeftmostLongest)
