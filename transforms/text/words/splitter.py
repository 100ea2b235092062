"""Splits text into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ....schemas.config.patterns import TimedPattern
from ....schemas.config.settings import WordSplitting
from ..kernels.arrays import Ragged, offsets_of, pc
from ..kernels.characters import classify_bytes
from ..kernels.jit import bare_kernel
from .lines import escaped
from .orthography import Orthography, Role
from .scripts import CHINESE, JAPANESE, LANGUAGES, count_scripts, languages_of
from .segmenters import ICU, segment
from .word_lists import read_words

LINE_END = "\n"  # It is listed among the words, because context windows stop there.

# These are the classes of characters. A JOINER continues a word but starts none, and all classes
# from WORD on start one.
GAP, BREAK, JOINER, WORD, SOUTHEAST_ASIAN, HAN_OR_KANA = range(6)
_CLASS_BY_ROLE = {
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
    """The settings of `WordSplitting`, with the words of its dictionary in place of their files."""

    split: str = "unicode"
    segmenter: str = "auto"
    dictionary: tuple[str, ...] = ()
    orthography: Orthography = Orthography.UNICODE

    @classmethod
    def of(cls, settings: WordSplitting) -> "Splitter":
        orthography = Orthography.of(settings.language)
        words = map(orthography.plain, read_words(settings.dictionary, "dictionary"))
        dictionary = tuple(word for word in words if _has_unspaced_script(word, orthography))
        return cls(settings.split, settings.segmenter, dictionary, orthography)

    @classmethod
    def read(cls, fields: Mapping[str, Any]) -> "Splitter":
        """Restores a splitter from the fields that a model has stored."""
        orthography = Orthography(fields.get("orthography", Orthography.LEGACY))
        return cls(fields["split"], fields["segmenter"], tuple(fields["dictionary"]), orthography)


def _unicode_class(orthography: Orthography, character: str) -> int:
    return BREAK if character == LINE_END else _CLASS_BY_ROLE[orthography.role(character)]


def _whitespace_class(character: str) -> int:
    if character == LINE_END:
        return BREAK
    return GAP if character.isspace() else WORD


def _has_unspaced_script(word: str, orthography: Orthography) -> bool:
    return any(_unicode_class(orthography, character) > WORD for character in word)


def split_words(
    texts: Ragged, splitter: Splitter, lowercase: bool, languages: np.ndarray | None = None
) -> tuple[pa.Array, np.ndarray]:
    """All words and line ends in order, and the offsets of each text among them."""
    starts, ends = find_words(texts, splitter, languages)
    words = words_at(texts, starts, ends, splitter.orthography, lowercase)
    return words, np.searchsorted(starts, texts.offsets)


def words_at(
    texts: Ragged, starts: np.ndarray, ends: np.ndarray, orthography: Orthography, lowercase: bool
) -> pa.Array:
    """Spells these byte ranges as `Orthography.spell` does. ASCII words never leave Arrow."""
    words = _substrings(texts.values, starts, ends)
    needs_python = pc.invert(pc.string_is_ascii(words))
    for capital in filter(str.isascii, orthography.special_capitals):
        needs_python = pc.or_(needs_python, pc.match_substring(words, capital))
    respelled = [orthography.plain(word) for word in words.filter(needs_python).to_pylist()]
    if lowercase:
        words = pc.ascii_lower(words)
        respelled = orthography.lowercase(" ".join(respelled)).split()
    return escaped(pc.replace_with_mask(words, needs_python, pa.array(respelled, words.type)))


def word_edges(texts: Ragged, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each byte, whether a word or the punctuation between two words starts there.

    A space goes with what follows it, as it does in a token.
    """
    edges = np.zeros(len(texts.values) + 1, np.bool_)
    edges[starts] = True
    edges[ends] = True
    edges[1:] &= texts.values != ord(" ")
    edges[texts.offsets] = True
    return edges[:-1]


def find_words(
    texts: Ragged, splitter: Splitter, languages: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first byte of each word or line end, and the byte after its last.

    Texts that are chunks come with the `languages` of their documents.
    """
    if splitter.split == "unicode":
        classes = classify_bytes(texts.values, partial(_unicode_class, splitter.orthography))
    else:
        classes = classify_bytes(texts.values, _whitespace_class)
    starts, ends = np.empty((2, len(classes)), np.int64)
    count = _find_runs(texts.offsets, classes, starts, ends)
    starts, ends = starts[:count], ends[:count]

    if splitter.split not in ("unicode", "whitespace"):
        return _match_within_runs(texts.values.tobytes(), starts, ends, splitter.split)
    if splitter.segmenter == "none" or not (classes > WORD).any():
        return starts, ends
    cuts = _segmenter_cuts(texts, classes, starts, ends, splitter, languages)
    return _insert_sorted(starts, cuts), _insert_sorted(ends, cuts)


def _segmenter_cuts(
    texts: Ragged,
    classes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    splitter: Splitter,
    languages: np.ndarray | None,
) -> np.ndarray:
    """The sorted bytes at which segmenters divide the runs of scripts without spaces."""
    class_bits = np.zeros(len(starts), np.uint8)
    _collect_classes(classes, starts, ends, class_bits)
    asian_runs = np.flatnonzero(class_bits & (1 << SOUTHEAST_ASIAN))
    all_cuts = [_cuts_within(texts.values, starts[asian_runs], ends[asian_runs], ICU, splitter)]

    han_runs = np.flatnonzero(class_bits & (1 << HAN_OR_KANA))
    by_segmenter = _runs_by_segmenter(texts, starts, han_runs, splitter.segmenter, languages)
    for segmenter, runs in by_segmenter.items():
        cuts = _cuts_within(texts.values, starts[runs], ends[runs], segmenter, splitter)
        # These segmenters take the words of other scripts apart, letter by letter.
        touches_han_or_kana = np.maximum(classes[cuts - 1], classes[cuts]) == HAN_OR_KANA
        all_cuts.append(cuts[touches_han_or_kana])
    cuts = np.unique(np.concatenate(all_cuts))
    return cuts[classes[cuts] != JOINER]


def _insert_sorted(values: np.ndarray, additions: np.ndarray) -> np.ndarray:
    return np.insert(values, np.searchsorted(values, additions), additions)


def _runs_by_segmenter(
    texts: Ragged,
    starts: np.ndarray,
    runs: np.ndarray,
    segmenter: str,
    languages: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Assigns these runs with Han or kana to their segmenters."""
    if segmenter == ICU or not len(runs):
        return {}
    if segmenter != "auto":
        return {segmenter: runs}
    if languages is None:
        languages = languages_of(count_scripts(texts))
    run_languages = languages[np.searchsorted(texts.offsets, starts[runs], "right") - 1]
    return {LANGUAGES[code]: runs[run_languages == code] for code in (CHINESE, JAPANESE)}


def _cuts_within(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, segmenter: str, splitter: Splitter
) -> np.ndarray:
    if not len(starts):
        return starts
    runs = _substrings(data, starts, ends).to_pylist()
    words = segment(runs, segmenter, splitter.dictionary, splitter.orthography)
    # Both of these count bytes through the runs laid end to end.
    run_offsets = offsets_of(ends - starts)
    word_ends = np.cumsum([len(word.encode()) for word in words])
    run_indices = np.searchsorted(run_offsets, word_ends, "right") - 1
    offsets_in_run = word_ends - run_offsets[run_indices]
    is_inside = offsets_in_run != 0
    return starts[run_indices[is_inside]] + offsets_in_run[is_inside]


def _substrings(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    offsets = offsets_of(ends - starts)
    values = np.empty(offsets[-1], np.uint8)
    _copy_ranges(data, starts, ends, values)
    return Ragged(offsets, values).as_strings()


def _match_within_runs(
    data: bytes, starts: np.ndarray, ends: np.ndarray, split: str
) -> tuple[np.ndarray, np.ndarray]:
    """Finds the matches of a user's pattern within runs that have no white space."""
    pattern = TimedPattern(split, "words.split")
    spans = []
    for run_start, run_end in zip(starts.tolist(), ends.tolist(), strict=True):
        run = data[run_start:run_end].decode()
        if run == LINE_END:
            spans.append((run_start, run_end))
            continue
        byte_end = run_start
        characters_done = 0
        for char_start, char_end in pattern.spans(run):
            byte_start = byte_end + len(run[characters_done:char_start].encode())
            byte_end = byte_start + len(run[char_start:char_end].encode())
            characters_done = char_end
            if byte_end > byte_start:
                spans.append((byte_start, byte_end))
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    return starts, ends


@bare_kernel
def _find_runs(
    offsets: np.ndarray, classes: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> int:
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            start = at
            at += 1
            if classes[start] >= WORD:
                while at < end and classes[at] >= JOINER:
                    at += 1
            if classes[start] >= WORD or classes[start] == BREAK:
                starts[count] = start
                ends[count] = at
                count += 1
    return count


@bare_kernel
def _collect_classes(
    classes: np.ndarray, starts: np.ndarray, ends: np.ndarray, class_bits: np.ndarray
) -> None:
    """For each run, sets a bit for each class that occurs in it."""
    for run in range(len(starts)):
        for at in range(starts[run], ends[run]):
            class_bits[run] |= 1 << classes[at]


@bare_kernel
def _copy_ranges(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray) -> None:
    size = 0
    for index in range(len(starts)):
        for at in range(starts[index], ends[index]):
            out[size] = data[at]
            size += 1
