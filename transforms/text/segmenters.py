"""Word edges in Chinese and Japanese, which are written without spaces."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from itertools import accumulate
from typing import Any

from ...schemas.errors import TextmillError

LONGEST_RUN = 4000  # characters that a segmenter is given at once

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


SEGMENTERS = {"chinese": chinese, "japanese": japanese}


def segment(runs: list[str], language: str, dictionary: tuple[str, ...]) -> Iterator[int]:
    """The ends of the words, in bytes, of the runs laid end to end."""
    segmenter = SEGMENTERS[language]()
    listed = _matcher(dictionary, language) if dictionary else None

    def unlisted(text: str) -> Iterator[str]:
        for start in range(0, len(text), LONGEST_RUN):
            at = start
            for length in segmenter(text[start : start + LONGEST_RUN]):
                yield text[at : (at := at + length)]

    def words(run: str) -> Iterator[str]:
        at = 0
        for _, start, end in listed.find_matches_as_indexes(run) if listed else ():
            yield from unlisted(run[at:start])
            yield run[start : (at := end)]
        yield from unlisted(run[at:])

    return accumulate(len(word.encode()) for run in runs for word in words(run))


@lru_cache(2)
def _matcher(dictionary: tuple[str, ...], language: str) -> Any:
    library = _need("ahocorasick_rs", language)
    return library.AhoCorasick(list(dictionary), library.MatchKind.LeftmostLongest)
