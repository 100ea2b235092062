"""Splits text into words."""

import unicodedata
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import regex

from ...schemas.patterns import TimedPattern
from ...schemas.settings import Splitting
from .arrays import Ragged, offsets_of, pc
from .characters import classify_bytes
from .jit import kernel
from .lines import escaped
from .scripts import CHINESE, JAPANESE, LANGUAGES, count_scripts, languages_of
from .segmenters import segment
from .word_lists import read_words

# Listed among the words, because windows stop there.
LINE_END = "\n"
# A JOINER goes on with a word, but starts none. All from WORD on start one.
GAP, BREAK, JOINER, WORD, HAN, KANA = range(6)

_HAN, _KANA = regex.compile(r"\p{Han}"), regex.compile(r"[\p{Hiragana}\p{Katakana}]")


@dataclass(frozen=True)
class Splitter:
    """The settings of `Splitting`, with the words of its dictionary in place of their files."""

    split: str = "unicode"
    segmenter: str = "auto"
    dictionary: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: Splitting) -> "Splitter":
        listed = read_words(settings.dictionary, "dictionary")
        words = (word for word in listed if _HAN.search(word) or _KANA.search(word))
        return cls(settings.split, settings.segmenter, tuple(words))


@cache
def _by_unicode(character: str) -> int:
    if character == LINE_END:
        return BREAK
    if (category := unicodedata.category(character)[0]) in "LN":
        return HAN if _HAN.match(character) else KANA if _KANA.match(character) else WORD
    return JOINER if category == "M" or character in "\u200c\u200d" else GAP


def _by_whitespace(character: str) -> int:
    if character == LINE_END:
        return BREAK
    return GAP if character.isspace() else WORD


RULES = {"unicode": _by_unicode, "whitespace": _by_whitespace}


def split_words(
    texts: Ragged, how: Splitter, lowercase: bool, languages: np.ndarray | None = None
) -> tuple[pa.Array, np.ndarray]:
    """All words and line ends in order, and the offsets of each text among them."""
    starts, ends = find_words(texts, how, languages)
    return words_at(texts, starts, ends, lowercase), np.searchsorted(starts, texts.offsets)


def words_at(texts: Ragged, starts: np.ndarray, ends: np.ndarray, lowercase: bool) -> pa.Array:
    words = _spans(texts.values, starts, ends)
    return escaped(_lower(words) if lowercase else words)


def word_edges(texts: Ragged, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each byte, whether a word or the run of marks between two words starts there.

    A space goes with what follows it, as it does in a token.
    """
    edges = np.zeros(len(texts.values) + 1, np.bool_)
    edges[starts] = edges[ends] = True
    edges[1:] &= texts.values != ord(" ")
    edges[texts.offsets] = True
    return edges[:-1]


def find_words(
    texts: Ragged, how: Splitter, languages: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first byte of each word or line end, and the byte after its last.

    Texts that are chunks come with the `languages` of their documents.
    """
    classes = classify_bytes(texts.values, RULES.get(how.split, _by_whitespace))
    starts, ends = np.empty((2, len(classes)), np.int64)
    count = _find_runs(texts.offsets, classes, starts, ends)
    starts, ends = starts[:count], ends[:count]
    if how.split not in RULES:
        return _match_within(texts.values.tobytes(), starts, ends, how.split)
    if how.segmenter == "none" or not (classes >= HAN).any():
        return starts, ends
    unspaced = _highest(classes, starts, ends) >= HAN
    cuts = [np.zeros(0, np.int64)]
    for language, wanted in _runs_by_language(texts, starts, how.segmenter, languages).items():
        if not len(runs := np.flatnonzero(unspaced & wanted)):
            continue
        cuts.append(_cuts_within(texts.values, starts[runs], ends[runs], language, how.dictionary))
    # The segmenters take the words of other scripts apart, letter by letter.
    at = np.concatenate(cuts)
    at = at[(np.maximum(classes[at - 1], classes[at]) >= HAN) & (classes[at] != JOINER)]
    return np.sort(np.concatenate([starts, at])), np.sort(np.concatenate([ends, at]))


def _runs_by_language(
    texts: Ragged, starts: np.ndarray, segmenter: str, languages: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Which of the runs with these starts each segmenter gets."""
    if segmenter != "auto":
        return {segmenter: np.ones(len(starts), np.bool_)}
    if languages is None:
        languages = languages_of(count_scripts(texts))
    of_runs = languages.repeat(np.diff(np.searchsorted(starts, texts.offsets)))
    return {LANGUAGES[language]: of_runs == language for language in (CHINESE, JAPANESE)}


def _cuts_within(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, language: str, listed: tuple[str, ...]
) -> np.ndarray:
    offsets, runs = offsets_of(ends - starts), _spans(data, starts, ends).to_pylist()
    found = np.fromiter(segment(runs, language, listed), np.int64)
    run = np.searchsorted(offsets, found, "right") - 1
    inner = found != offsets[run]
    cuts = starts[run[inner]] + (found - offsets[run])[inner]
    return np.unique(cuts)


def _spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    return Ragged(offsets_of(ends - starts), _copy_spans(data, starts, ends)).as_strings()


def _match_within(
    data: bytes, starts: np.ndarray, ends: np.ndarray, split: str
) -> tuple[np.ndarray, np.ndarray]:
    pattern, found = TimedPattern(split, "words.split"), []
    for at, end in zip(starts.tolist(), ends.tolist(), strict=True):
        run, done = data[at:end].decode(), 0
        if run == LINE_END:
            found.append((at, end))
            continue
        for char_start, char_end in pattern.spans(run):
            start = at + len(run[done:char_start].encode())
            at, done = start + len(run[char_start:char_end].encode()), char_end
            found += [(start, at)] if at > start else []
    starts, ends = np.array(found, np.int64).reshape(-1, 2).T.copy()
    return starts, ends


def _lower(words: pa.Array) -> pa.Array:
    """As `str.lower` does it, which queries use too. Arrow's own ignores the final sigma."""
    wide = pc.invert(pc.string_is_ascii(words))
    lowered = pa.array([word.lower() for word in words.filter(wide).to_pylist()], words.type)
    return pc.replace_with_mask(pc.ascii_lower(words), wide, lowered)


@kernel
def _find_runs(
    offsets: np.ndarray, classes: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> int:
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            start, at = at, at + 1
            if classes[start] >= WORD:
                while at < end and classes[at] >= JOINER:
                    at += 1
            if classes[start] >= WORD or classes[start] == BREAK:
                starts[count], ends[count] = start, at
                count += 1
    return count


@kernel
def _highest(classes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    highest = np.zeros(len(starts), np.uint8)
    for span in range(len(starts)):
        for at in range(starts[span], ends[span]):
            highest[span] = max(highest[span], classes[at])
    return highest


@kernel
def _copy_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    out, size = np.empty(len(data), np.uint8), 0
    for span in range(len(starts)):
        for at in range(starts[span], ends[span]):
            out[size] = data[at]
            size += 1
    return out[:size]
