"""Cuts text before each space that follows something other than white space.

No word and no BPE piece crosses such a cut, and nothing is dropped. So the chunks of a text can be
split or encoded one by one, and give what the whole text would.
"""

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import Ragged, column, numbers, padded
from ..kernels.characters import code_point_at
from ..kernels.distinct import number_distinct
from ..kernels.jit import inlined, kernel, load_word, trailing_zeros
from .scripts import HAN, KANA, LANGUAGES, count_scripts, languages_of

# Beside a dictionary with any Han or kana: the language of the documents that each chunk is from.
CHUNK_LANGUAGES = pa.schema({"language": pa.uint8()})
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


def separate_languages(
    dictionary: pa.Array, documents: Ragged
) -> tuple[pa.Array, Ragged, np.ndarray | None]:
    """A chunk with Han or kana gets an entry for each language whose documents have it.

    Also gives the entries' languages, if there is such a chunk.
    """
    counts = count_scripts(Ragged.of(dictionary))
    is_unspaced = counts[:, HAN] + counts[:, KANA] > 0
    if not is_unspaced.any():
        return dictionary, documents, None
    languages = languages_of(_sum_by_document(documents.frozen(), counts))
    if not languages.any():  # text that only quotes some names
        return dictionary, documents, np.zeros(len(dictionary), np.uint8)
    of_chunks = np.where(is_unspaced[documents.values], languages.repeat(documents.lengths), 0)
    pairs = documents.values.astype(np.int64) * len(LANGUAGES) + of_chunks
    is_used = np.bincount(pairs) > 0
    chunks, of_entries = np.divmod(np.flatnonzero(is_used), len(LANGUAGES))
    ids = (np.cumsum(is_used) - 1).astype(documents.values.dtype)[pairs]
    return dictionary.take(chunks), Ragged(documents.offsets, ids), of_entries.astype(np.uint8)


def chunks_of(partition: Part) -> tuple[Ragged, np.ndarray | None]:
    """The entries of a partition's dictionary, and their languages."""
    chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
    if "languages" not in partition.files:
        return chunks, None
    return chunks, numbers(partition.table("languages"), "language")


@kernel
def _sum_by_document(documents: Ragged, counts: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(documents.offsets) - 1, counts.shape[1]), np.int64)
    for row in range(len(sums)):
        for chunk in documents.values[documents.offsets[row] : documents.offsets[row + 1]]:
            for field in range(counts.shape[1]):
                sums[row, field] += counts[chunk, field]
    return sums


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
