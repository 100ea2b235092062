"""Cuts text before each space that follows something other than white space.

No word and no BPE piece crosses such a cut, and nothing is dropped. So the chunks of a text can be
split or encoded one by one, and give what the whole text would.
"""

import numpy as np
import pyarrow as pa

from .arrays import Ragged, padded
from .characters import code_point_at
from .distinct import number_distinct
from .jit import inlined, kernel, load_word, trailing_zeros

SPACE = 32
_WIDE_SPACES = (0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, *range(0x2000, 0x200B))
_EACH_BYTE = np.uint64(0x0101010101010101)
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)


def cut_chunks(texts: Ragged) -> tuple[pa.Array, Ragged]:
    """The distinct chunks in order of appearance, and each text as their ids."""
    data = padded(texts.values)
    cuts = np.empty(len(data) // 2 + len(texts.offsets), np.int64)
    offsets = _cut(data, texts.offsets, cuts)
    dictionary, ids = number_distinct(Ragged(cuts[: offsets[-1] + 1], texts.values))
    return dictionary, Ragged(offsets, ids)


@inlined
def _follows_white_space(data: np.ndarray, end: int) -> bool:
    at = end - 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    point = code_point_at(data, at)[0]
    return point <= SPACE or (point >= 0x80 and point in _WIDE_SPACES)


@kernel
def _cut(data: np.ndarray, text_offsets: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    offsets, count = np.zeros(len(text_offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        start, end = text_offsets[row], text_offsets[row + 1]
        cuts[count] = start
        count += end > start
        for block in range(start + 1, end, 64):
            spaces = np.uint64(0)  # a bit for each of the block's bytes
            for at in range(block, min(block + 64, end), 8):
                word = load_word(data, at) ^ _EACH_BYTE * np.uint64(SPACE)
                zeros = ~((word & _LOW_BITS) + _LOW_BITS | word | _LOW_BITS) >> np.uint64(7)
                packed = zeros * np.uint64(0x0102040810204080) >> np.uint64(56)
                spaces |= packed << np.uint64(at - block)
            while spaces:
                at = block + np.int64(trailing_zeros(spaces))
                spaces &= spaces - np.uint64(1)
                if at < end and not _follows_white_space(data, at):
                    cuts[count] = at
                    count += 1
        offsets[row + 1] = count
    cuts[count] = text_offsets[-1]
    return offsets
