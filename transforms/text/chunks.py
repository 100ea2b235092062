"""Cuts text before each space that follows something other than white space.

No word and no BPE piece crosses such a cut, and nothing is dropped. So the chunks of a text can be
split or encoded one by one, and give what the whole text would.
"""

import numpy as np
import pyarrow as pa

from .arrays import Ragged, number_distinct
from .characters import code_point_at
from .jit import inlined, kernel

SPACE = 32


def cut_chunks(texts: Ragged) -> tuple[pa.Array, Ragged]:
    """The distinct chunks, and each text as their ids."""
    cuts = np.empty(len(texts.values) // 2 + len(texts.offsets) + 1, np.int64)
    offsets = _cut(texts, cuts)
    dictionary, ids = number_distinct(Ragged(cuts[: offsets[-1] + 1], texts.values))
    return dictionary, Ragged(offsets, ids)


@inlined
def _ends_in_wide_space(data: np.ndarray, end: int) -> bool:
    at = end - 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    c = code_point_at(data, at)[0]
    return 0x2000 <= c <= 0x200A or c in (
        0x85,
        0xA0,
        0x1680,
        0x2028,
        0x2029,
        0x202F,
        0x205F,
        0x3000,
    )


@kernel
def _cut(texts: Ragged, cuts: np.ndarray) -> np.ndarray:
    data = texts.values
    offsets, count = np.zeros(len(texts.offsets), np.int64), 0
    for row in range(len(offsets) - 1):
        start, end = texts.offsets[row], texts.offsets[row + 1]
        cuts[count] = start
        count += end > start
        for at in range(start + 1, end):
            # Always written and only sometimes kept: a branch at every space would be mispredicted.
            cuts[count] = at
            before = data[np.uint64(at - 1)]
            is_cut = (data[np.uint64(at)] == SPACE) & (before > SPACE)
            if is_cut & (before >= 0x80):
                is_cut = not _ends_in_wide_space(data, at)
            count += is_cut
        offsets[row + 1] = count
    cuts[count] = len(data)
    return offsets
