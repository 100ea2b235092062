"""Runs of words as 64-bit hashes, whatever their letter case, punctuation and spacing.

In scripts without spaces each character stands for half a word.
"""

import unicodedata
from functools import cache

import numpy as np
import regex

from ..kernels.arrays import Ragged
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import kernel
from ..kernels.random import mix

_ALONE = 1 << 24  # set in the code of a character that is a token by itself
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_ODD = np.uint64(0x9E3779B97F4A7C15)


def find_shingles(texts: Ragged, words: int, whole: bool = False) -> Ragged:
    """Of each text, in order. With `whole`, a text with fewer words is one shingle."""
    codes = character_table(texts.values, _code_of, np.uint32)
    offsets = np.zeros(len(texts.offsets), np.int64)
    hashes = np.empty(len(texts.values) // 2 + len(texts.offsets), np.uint64)
    _shingle(texts.frozen(), codes, 2 * words, whole, offsets, hashes)
    return Ragged(offsets, hashes[: offsets[-1]]).frozen()


@cache
def _code_of(character: str) -> int:
    if unicodedata.category(character)[0] not in "LMN":
        return 0
    return ord(character.lower()[0]) | _ALONE * bool(_UNSPACED.match(character))


@kernel
def _next_token(
    data: np.ndarray, at: int, end: int, codes: np.ndarray
) -> tuple[np.uint64, int, int]:
    """Its hash, its width in half words (0 if there is none), and where to go on."""
    token, width = np.uint64(0), 0
    while at < end:
        point, after = code_point_at(data, at)
        code = codes[point]
        if code >= _ALONE:
            return (token, width, at) if width else (np.uint64(code), 1, after)
        if code:
            token, width = token * _ODD + np.uint64(code), 2
        elif width:
            return token, width, after
        at = after
    return token, width, at


@kernel
def _shingle(
    texts: Ragged, codes: np.ndarray, halves: int, whole: bool, offsets: np.ndarray, out: np.ndarray
) -> None:
    """A shingle's hash is a polynomial in its tokens' hashes, and so a difference of two sums."""
    powers = np.ones(halves + 2, np.uint64)
    for power in range(1, len(powers)):
        powers[power] = powers[power - 1] * _ODD
    last = 255  # the sums and the widths of the latest tokens go round these
    sums, widths, size = np.zeros(last + 1, np.uint64), np.zeros(last + 1, np.int64), 0
    for row in range(len(offsets) - 1):
        at, end = texts.offsets[row], texts.offsets[row + 1]
        first = count = 0
        sums[0] = widths[0] = 0
        while at < end:
            token, width, at = _next_token(texts.values, at, end, codes)
            if not width:
                break
            total, width = sums[count & last] * _ODD + mix(token, 0), widths[count & last] + width
            count += 1
            sums[count & last], widths[count & last] = total, width
            if width >= halves:
                while width - widths[first + 1 & last] >= halves:
                    first += 1
                out[size] = mix(total - sums[first & last] * powers[count - first], 0)
                size += 1
        if whole and count and size == offsets[row]:
            out[size] = mix(sums[count & last], 0)
            size += 1
        offsets[row + 1] = size
