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
from ..kernels.jit import bare_kernel, helper, load_word, trailing_zeros
from .scripts import HAN, KANA, LANGUAGES, NONE, count_scripts, languages_of

# A dictionary with any Han or kana is stored with the language of each chunk's documents.
CHUNK_LANGUAGES = pa.schema({"language": pa.uint8()})
SPACE = 32
_WIDE_SPACES = (0x85, 0xA0, 0x1680, 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, *range(0x2000, 0x200B))
_EACH_BYTE = np.uint64(0x0101010101010101)
_LOW_BITS = np.uint64(0x7F7F7F7F7F7F7F7F)
_GATHER_BITS = np.uint64(0x0102040810204080)  # moves each byte's lowest bit into the top byte


def cut_chunks(texts: Ragged) -> tuple[pa.Array, Ragged]:
    """The distinct chunks in order of appearance, and each text as their ids."""
    data = padded(texts.values)
    cuts = np.empty(len(data) // 2 + len(texts.offsets), np.int64)
    offsets = np.zeros(len(texts.offsets), np.int64)
    _find_cuts(data, texts.offsets, cuts, offsets)
    dictionary, ids = number_distinct(Ragged(cuts[: offsets[-1] + 1], texts.values))
    return dictionary, Ragged(offsets, ids)


def separate_languages(
    dictionary: pa.Array, documents: Ragged
) -> tuple[pa.Array, Ragged, np.ndarray | None]:
    """Gives a chunk with Han or kana one entry for each language whose documents have it.

    Returns the new dictionary and documents, and the entries' languages if there is such a chunk.
    """
    counts = count_scripts(Ragged.of(dictionary))
    is_unspaced = counts[:, HAN] + counts[:, KANA] > 0
    if not is_unspaced.any():
        return dictionary, documents, None
    document_counts = np.zeros((len(documents.offsets) - 1, counts.shape[1]), np.int64)
    _sum_by_document(documents.frozen(), counts, is_unspaced, document_counts)
    document_languages = languages_of(document_counts)
    if not document_languages.any():  # The text only quotes some names.
        return dictionary, documents, np.zeros(len(dictionary), np.uint8)

    languages = document_languages.repeat(documents.lengths)
    languages[~is_unspaced[documents.values]] = NONE
    pairs = documents.values.astype(np.int64) * len(LANGUAGES) + languages
    is_used = np.bincount(pairs) > 0
    entry_chunks, entry_languages = np.divmod(np.flatnonzero(is_used), len(LANGUAGES))
    entry_ids = (np.cumsum(is_used) - 1).astype(documents.values.dtype)
    renumbered = Ragged(documents.offsets, entry_ids[pairs])
    return dictionary.take(entry_chunks), renumbered, entry_languages.astype(np.uint8)


def chunks_of(partition: Part) -> tuple[Ragged, np.ndarray | None]:
    """The entries of a partition's dictionary, and their languages."""
    chunks = Ragged.of(column(partition.table("dictionary"), "chunk"))
    if "languages" not in partition.files:
        return chunks, None
    return chunks, numbers(partition.table("languages"), "language")


@bare_kernel
def _sum_by_document(
    documents: Ragged, counts: np.ndarray, is_unspaced: np.ndarray, sums: np.ndarray
) -> None:
    """Skips the documents that have no Han or kana, and so no language to choose."""
    for row in range(len(sums)):
        chunks = documents.values[documents.offsets[row] : documents.offsets[row + 1]]
        has_unspaced = False
        for chunk in chunks:
            has_unspaced |= is_unspaced[chunk]
        if has_unspaced:
            for chunk in chunks:
                for field in range(counts.shape[1]):
                    sums[row, field] += counts[chunk, field]


@helper
def _follows_white_space(data: np.ndarray, end: int) -> bool:
    at = end - 1
    while data[at] & 0xC0 == 0x80:
        at -= 1
    point = code_point_at(data, at)[0]
    return point <= SPACE or (point >= 0x80 and point in _WIDE_SPACES)


@helper
def _space_bits(data: np.ndarray, at: int) -> np.uint64:
    """Tests eight bytes at once. Bit i of the result is set if byte `at + i` is a space."""
    word = load_word(data, at) ^ _EACH_BYTE * np.uint64(SPACE)
    zero_bytes = ~((word & _LOW_BITS) + _LOW_BITS | word | _LOW_BITS) >> np.uint64(7)
    return zero_bytes * _GATHER_BITS >> np.uint64(56)


@bare_kernel
def _find_cuts(
    data: np.ndarray, text_offsets: np.ndarray, cuts: np.ndarray, offsets: np.ndarray
) -> None:
    count = 0
    for row in range(len(offsets) - 1):
        start, end = text_offsets[row], text_offsets[row + 1]
        if end > start:
            cuts[count] = start
            count += 1
        for block in range(start + 1, end, 64):
            spaces = np.uint64(0)  # a bit for each of the block's bytes
            for at in range(block, min(block + 64, end), 8):
                spaces |= _space_bits(data, at) << np.uint64(at - block)
            while spaces:
                at = block + np.int64(trailing_zeros(spaces))
                spaces &= spaces - np.uint64(1)
                if at < end and not _follows_white_space(data, at):
                    cuts[count] = at
                    count += 1
        offsets[row + 1] = count
    cuts[count] = text_offsets[-1]
