r"""Cuts text into the pieces that BPE merges within, by GPT-2's pattern:

's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
"""

from functools import cache

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from ..kernels.arrays import Ragged
from ..kernels.characters import classify_bytes
from ..kernels.jit import inlined, kernel

LETTER, NUMBER, OTHER, WHITE = range(4)
_APOSTROPHE, _SPACE, _D, _E, _L, _M, _R, _S, _T, _V = b"' delmrstv"
_PATTERN = ByteLevel(add_prefix_space=False)


def cut_pieces(texts: Ragged) -> tuple[Ragged, np.ndarray]:
    """All pieces in order, and the offsets of each text among them."""
    cuts = np.empty(len(texts.values) + 1, np.int64)
    offsets = _cut(texts, classify_bytes(texts.values, _class_of), cuts)
    return Ragged(cuts[: offsets[-1] + 1], texts.values), offsets


@cache
def _class_of(character: str) -> int:
    """`tokenizers` is the judge, since its Unicode tables may be newer than Python's."""
    for kind, example in ((LETTER, "a"), (NUMBER, "1"), (OTHER, "!")):
        if len(_PATTERN.pre_tokenize_str(example + character)) == 1:
            return kind
    return WHITE


@inlined
def _contraction_size(data: np.ndarray, at: int, end: int) -> int:
    size = 0
    if data[at] == _APOSTROPHE and at + 1 < end:
        first, second = data[at + 1], data[at + 2] if at + 2 < end else 0
        if first in (_S, _T, _M, _D):
            size = 2
        elif (first in (_R, _V) and second == _E) or (first == _L and second == _L):
            size = 3
    return size


@kernel
def _cut(texts: Ragged, classes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    data = texts.values
    offsets, count = np.zeros(len(texts.offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        at, end = texts.offsets[row], texts.offsets[row + 1]
        while at < end:
            cuts[count] = start = at
            count += 1
            at += _contraction_size(data, at, end)
            if at > start:
                continue
            if data[at] == _SPACE and at + 1 < end:
                at += 1
            kind = classes[at]
            while at < end and classes[at] == kind:
                at += 1
            if kind == WHITE and at < end:  # a longer run leaves its last character to what follows
                last = at - 1
                while data[last] & 0xC0 == 0x80:
                    last -= 1
                at = last if last > start else at
        offsets[row + 1] = count
    cuts[count] = len(data)
    return offsets
