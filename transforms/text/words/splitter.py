"""Splits text into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.config.patterns import TimedPattern
from ....schemas.config.settings import Splitting
from ..kernels.arrays import Ragged, offsets_of, pc
from ..kernels.characters import classify_bytes
from ..kernels.jit import kernel
from .lines import escaped
from .orthography import Orthography, Role
from .scripts import CHINESE, JAPANESE, LANGUAGES, count_scripts, languages_of
from .segmenters import ICU, segment
from .word_lists import read_words

# Listed among the words, because windows stop there.
LINE_END = "\n"
# A JOINER goes on with a word, but starts none. All from WORD on start one.
GAP, BREAK, JOINER, WORD, SOUTHEAST_ASIAN, HAN_OR_KANA = range(6)
_CLASSES = {
    Role.OTHER: GAP,
    Role.INVISIBLE: JOINER,
    Role.OPTIONAL: JOINER,
    Role.MARK: JOINER,
    Role.ALPHANUMERIC: WORD,
    Role.SOUTHEAST_ASIAN: SOUTHEAST_ASIAN,
    Role.HAN: HAN_OR_KANA,
    Role.KANA: HAN_OR_KANA,
}


@dataclass(frozen=True)
class Splitter:
    """The settings of `Splitting`, with the words of its dictionary in place of their files."""

    split: str = "unicode"
    segmenter: str = "auto"
    dictionary: tuple[str, ...] = ()
    orthography: Orthography = Orthography.UNICODE

    @classmethod
    def of(cls, settings: Splitting) -> "Splitter":
        orthography = Orthography.of(settings.language)
        listed = map(orthography.plain, read_words(settings.dictionary, "dictionary"))
        unspaced = (
            word for word in listed if any(_by_unicode(orthography, c) > WORD for c in word)
        )
        return cls(settings.split, settings.segmenter, tuple(unspaced), orthography)

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Splitter":
        """From the fields that a model has stored."""
        orthography = Orthography(fields.get("orthography", Orthography.LEGACY))
        return cls(fields["split"], fields["segmenter"], tuple(fields["dictionary"]), orthography)


def _by_unicode(orthography: Orthography, character: str) -> int:
    return BREAK if character == LINE_END else _CLASSES[orthography.role(character)]


def _by_whitespace(character: str) -> int:
    if character == LINE_END:
        return BREAK
    return GAP if character.isspace() else WORD


def split_words(
    texts: Ragged, how: Splitter, lowercase: bool, languages: np.ndarray | None = None
) -> tuple[pa.Array, np.ndarray]:
    """All words and line ends in order, and the offsets of each text among them."""
    starts, ends = find_words(texts, how, languages)
    words = words_at(texts, starts, ends, how.orthography, lowercase)
    return words, np.searchsorted(starts, texts.offsets)


def words_at(
    texts: Ragged, starts: np.ndarray, ends: np.ndarray, orthography: Orthography, lowercase: bool
) -> pa.Array:
    """As `Orthography.spell` has them. Arrow alone deals with ASCII."""
    words = _spans(texts.values, starts, ends)
    is_special = pc.invert(pc.string_is_ascii(words))
    for capital in filter(str.isascii, orthography.special_capitals):
        is_special = pc.or_(is_special, pc.match_substring(words, capital))
    special = [*map(orthography.plain, words.filter(is_special).to_pylist())]
    if lowercase:
        words = pc.ascii_lower(words)
        special = orthography.lowercase(" ".join(special)).split()
    return escaped(pc.replace_with_mask(words, is_special, pa.array(special, words.type)))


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
    rule = partial(_by_unicode, how.orthography) if how.split == "unicode" else _by_whitespace
    classes = classify_bytes(texts.values, rule)
    starts, ends = np.empty((2, len(classes)), np.int64)
    count = _find_runs(texts.offsets, classes, starts, ends)
    starts, ends = starts[:count], ends[:count]
    if how.split not in ("unicode", "whitespace"):
        return _match_within(texts.values.tobytes(), starts, ends, how.split)
    if how.segmenter == "none" or not (classes > WORD).any():
        return starts, ends

    present = _classes_present(classes, starts, ends)
    runs = np.flatnonzero(present & 1 << SOUTHEAST_ASIAN)
    cuts = [_cuts_within(texts.values, starts[runs], ends[runs], ICU, how)]
    runs = np.flatnonzero(present & 1 << HAN_OR_KANA)
    for language, own in _runs_by_language(texts, starts, runs, how.segmenter, languages).items():
        at = _cuts_within(texts.values, starts[own], ends[own], language, how)
        # These segmenters take the words of other scripts apart, letter by letter.
        cuts.append(at[np.maximum(classes[at - 1], classes[at]) == HAN_OR_KANA])
    at = np.unique(np.concatenate(cuts))
    at = at[classes[at] != JOINER]
    return _merged(starts, at), _merged(ends, at)


def _merged(edges: np.ndarray, more: np.ndarray) -> np.ndarray:
    return np.insert(edges, np.searchsorted(edges, more), more)


def _runs_by_language(
    texts: Ragged,
    starts: np.ndarray,
    runs: np.ndarray,
    segmenter: str,
    languages: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Which of these runs with Han or kana each segmenter gets."""
    if segmenter == ICU or not len(runs):
        return {}
    if segmenter != "auto":
        return {segmenter: runs}
    if languages is None:
        languages = languages_of(count_scripts(texts))
    of_runs = languages[np.searchsorted(texts.offsets, starts[runs], "right") - 1]
    return {LANGUAGES[language]: runs[of_runs == language] for language in (CHINESE, JAPANESE)}


def _cuts_within(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, segmenter: str, splitter: Splitter
) -> np.ndarray:
    if not len(starts):
        return starts
    offsets, runs = offsets_of(ends - starts), _spans(data, starts, ends).to_pylist()
    words = segment(runs, segmenter, splitter.dictionary, splitter.orthography)
    found = np.cumsum([len(word.encode()) for word in words])
    run = np.searchsorted(offsets, found, "right") - 1
    inner = found != offsets[run]
    return starts[run[inner]] + (found - offsets[run])[inner]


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
def _classes_present(classes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each span, a bit for each class."""
    present = np.zeros(len(starts), np.uint8)
    for span in range(len(starts)):
        for at in range(starts[span], ends[span]):
            present[span] |= 1 << classes[at]
    return present


@kernel
def _copy_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    out, size = np.empty(len(data), np.uint8), 0
    for span in range(len(starts)):
        for at in range(starts[span], ends[span]):
            out[size] = data[at]
            size += 1
    return out[:size]
