"""Hashes runs of words to 64 bits, whatever their letter case, punctuation and spacing.

In scripts without spaces each character stands for half a word, so widths count half words.
"""

import unicodedata
from functools import cache

import numpy as np
import regex

from ..kernels.arrays import Ragged
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import bare_kernel, helper
from ..kernels.random import mix

_STANDS_ALONE = 1 << 24  # This bit is set in the code of a character that is a token by itself.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_BASE = np.uint64(0x9E3779B97F4A7C15)
_RING_SIZE = 256  # of the buffers that hold the running sums of the latest tokens
_RING_MASK = _RING_SIZE - 1


def find_shingles(texts: Ragged, words: int, whole: bool = False) -> Ragged:
    """Each text's shingles, in order. With `whole`, a text with fewer words is one shingle."""
    codes = character_table(texts.values, _code_of, np.uint32)
    min_width = 2 * words
    powers = np.power(_BASE, np.arange(min_width + 2, dtype=np.uint64))
    hash_sums = np.zeros(_RING_SIZE, np.uint64)
    width_sums = np.zeros(_RING_SIZE, np.int64)
    offsets = np.zeros(len(texts.offsets), np.int64)
    hashes = np.empty(len(texts.values) // 2 + len(texts.offsets), np.uint64)
    _hash_shingles(
        texts.frozen(), codes, min_width, whole, powers, hash_sums, width_sums, offsets, hashes
    )
    return Ragged(offsets, hashes[: offsets[-1]]).frozen()


@cache
def _code_of(character: str) -> int:
    """The lower-case code point, or 0 for a character that divides words."""
    if unicodedata.category(character)[0] not in "LMN":
        return 0
    code = ord(character.lower()[0])
    return code | _STANDS_ALONE if _UNSPACED.match(character) else code


@helper
def _next_token(
    data: np.ndarray, at: int, end: int, codes: np.ndarray
) -> tuple[np.uint64, int, int]:
    """Returns the token's hash, its width (0 if no token is left), and where to continue."""
    token = np.uint64(0)
    width = 0
    while at < end:
        point, after = code_point_at(data, at)
        code = codes[point]
        if code >= _STANDS_ALONE:
            if width:
                return token, width, at
            return np.uint64(code), 1, after
        if code:
            token = token * _BASE + np.uint64(code)
            width = 2
        elif width:
            return token, width, after
        at = after
    return token, width, at


@bare_kernel
def _hash_shingles(
    texts: Ragged,
    codes: np.ndarray,
    min_width: int,
    whole: bool,
    powers: np.ndarray,
    hash_sums: np.ndarray,
    width_sums: np.ndarray,
    offsets: np.ndarray,
    hashes: np.ndarray,
) -> None:
    """A shingle's hash is a polynomial in its tokens' hashes, and so a difference of two sums."""
    size = 0
    for row in range(len(offsets) - 1):
        at, end = texts.offsets[row], texts.offsets[row + 1]
        first = count = 0  # The current shingle has the tokens from `first` up to `count`.
        hash_sums[0] = width_sums[0] = 0
        while at < end:
            token, width, at = _next_token(texts.values, at, end, codes)
            if not width:
                break
            hash_sum = hash_sums[count & _RING_MASK] * _BASE + mix(token, 0)
            width_sum = width_sums[count & _RING_MASK] + width
            count += 1
            hash_sums[count & _RING_MASK] = hash_sum
            width_sums[count & _RING_MASK] = width_sum
            if width_sum >= min_width:
                while width_sum - width_sums[(first + 1) & _RING_MASK] >= min_width:
                    first += 1
                before = hash_sums[first & _RING_MASK] * powers[count - first]
                hashes[size] = mix(hash_sum - before, 0)
                size += 1
        if whole and count and size == offsets[row]:
            hashes[size] = mix(hash_sums[count & _RING_MASK], 0)
            size += 1
        offsets[row + 1] = size
