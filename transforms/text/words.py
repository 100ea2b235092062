"""Splits text into words."""

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa
import regex

from .arrays import Ragged, offsets_of, pc
from .characters import classify_bytes
from .jit import kernel

# Listed among the words, because windows stop there.
LINE_END = "\n"
GAP, WORD, BREAK = range(3)


@cache
def _by_unicode(character: str) -> int:
    if character == LINE_END:
        return BREAK
    return WORD if unicodedata.category(character)[0] in "LMN" else GAP


def _by_whitespace(character: str) -> int:
    if character == LINE_END:
        return BREAK
    return GAP if character.isspace() else WORD


RULES = {"unicode": _by_unicode, "whitespace": _by_whitespace}


def split_words(texts: Ragged, split: str, lowercase: bool) -> tuple[pa.Array, np.ndarray]:
    """All words and line ends in order, and the offsets of each text among them."""
    starts, ends = _find_words(texts, split)
    data = _copy_spans(texts.values, starts, ends)
    words = Ragged(offsets_of(ends - starts), data).as_strings()
    return _lower(words) if lowercase else words, np.searchsorted(starts, texts.offsets)


def word_edges(texts: Ragged, split: str) -> np.ndarray:
    """For each byte, whether a word or the run of marks between two words starts there.

    A space goes with what follows it, as it does in a token.
    """
    starts, ends = _find_words(texts, split)
    edges = np.zeros(len(texts.values) + 1, np.bool_)
    edges[starts] = edges[ends] = True
    edges[1:] &= texts.values != ord(" ")
    edges[texts.offsets] = True
    return edges[:-1]


def _find_words(texts: Ragged, split: str) -> tuple[np.ndarray, np.ndarray]:
    classes = classify_bytes(texts.values, RULES.get(split, _by_whitespace))
    starts, ends = np.empty((2, len(classes)), np.int64)
    count = _find_runs(texts.offsets, classes, starts, ends)
    if split in RULES:
        return starts[:count], ends[:count]
    return _match_within(texts.values.tobytes(), starts[:count], ends[:count], split)


def _match_within(
    data: bytes, starts: np.ndarray, ends: np.ndarray, split: str
) -> tuple[np.ndarray, np.ndarray]:
    pattern, found = regex.compile(split), []
    for at, end in zip(starts.tolist(), ends.tolist(), strict=True):
        run, done = data[at:end].decode(), 0
        if run == LINE_END:
            found.append((at, end))
            continue
        for match in pattern.finditer(run):
            start = at + len(run[done : match.start()].encode())
            at, done = start + len(match[0].encode()), match.end()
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
            if classes[start] == WORD:
                while at < end and classes[at] == WORD:
                    at += 1
            if classes[start] != GAP:
                starts[count], ends[count] = start, at
                count += 1
    return count


@kernel
def _copy_spans(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    out, size = np.empty(len(data), np.uint8), 0
    for span in range(len(starts)):
        for at in range(starts[span], ends[span]):
            out[size] = data[at]
            size += 1
    return out[:size]
