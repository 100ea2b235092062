r"""Cuts text into the pieces that BPE merges within, by GPT-2's pattern:

's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
"""

from functools import cache

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from ..kernels.arrays import Ragged
from ..kernels.characters import classify_bytes
from ..kernels.jit import bare_kernel, helper

LETTER, NUMBER, OTHER, WHITE_SPACE = range(4)
_APOSTROPHE, _SPACE, _D, _E, _L, _M, _R, _S, _T, _V = b"' delmrstv"
_REFERENCE = ByteLevel(add_prefix_space=False)


def cut_pieces(texts: Ragged) -> tuple[Ragged, np.ndarray]:
    """All pieces in order, and the offsets of each text among them."""
    cuts = np.empty(len(texts.values) + 1, np.int64)
    offsets = np.zeros(len(texts.offsets), np.int64)
    _find_cuts(texts, classify_bytes(texts.values, _class_of), cuts, offsets)
    return Ragged(cuts[: offsets[-1] + 1], texts.values), offsets


@cache
def _class_of(character: str) -> int:
    """Asks `tokenizers`, since its Unicode tables may be newer than Python's."""
    for character_class, example in ((LETTER, "a"), (NUMBER, "1"), (OTHER, "!")):
        if len(_REFERENCE.pre_tokenize_str(example + character)) == 1:
            return character_class
    return WHITE_SPACE


@helper
def _contraction_size(data: np.ndarray, at: int, end: int) -> int:
    if data[at] != _APOSTROPHE or at + 1 >= end:
        return 0
    first = data[at + 1]
    second = data[at + 2] if at + 2 < end else 0
    if first in (_S, _T, _M, _D):
        return 2
    if (first in (_R, _V) and second == _E) or (first == _L and second == _L):
        return 3
    return 0


@bare_kernel
def _find_cuts(texts: Ragged, classes: np.ndarray, cuts: np.ndarray, offsets: np.ndarray) -> None:
    data = texts.values
    count = 0
    for row in range(len(offsets) - 1):
        at, end = texts.offsets[row], texts.offsets[row + 1]
        while at < end:
            start = at
            cuts[count] = start
            count += 1
            at += _contraction_size(data, at, end)
            if at > start:
                continue
            if data[at] == _SPACE and at + 1 < end:
                at += 1
            piece_class = classes[at]
            while at < end and classes[at] == piece_class:
                at += 1
            if piece_class == WHITE_SPACE and at < end:
                # A longer run of white space leaves its last character to the next piece.
                last_character = at - 1
                while data[last_character] & 0xC0 == 0x80:
                    last_character -= 1
                if last_character > start:
                    at = last_character
        offsets[row + 1] = count
    cuts[count] = len(data)
