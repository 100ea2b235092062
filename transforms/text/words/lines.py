"""Training text as one stream of word ids."""

from functools import lru_cache

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import File, Part
from ..kernels.arrays import column, numbers, pc
from ..kernels.string_index import StringIndex

END = -1  # stands before and after every line
GAP = -2  # stands for a word that is not in the vocabulary
UNKNOWN_WORD = "<unk>"


def escaped(words: pa.Array) -> pa.Array:
    """A word of the text that looks like the unknown word is spelled with one more backslash."""
    if not pc.any(pc.ends_with(words, UNKNOWN_WORD)).as_py():
        return words
    return pc.replace_substring_regex(words, rf"^(\\*{UNKNOWN_WORD})$", r"\\\1")


def ids_of(partition: Part) -> np.ndarray:
    return numbers(partition.table("ids"), "id")


def spellings_of(partition: Part) -> pa.Array:
    return column(partition.table("spellings"), "word")


def word_index(vocabulary: Part) -> StringIndex:
    """A process builds it once for all the partitions that it looks up."""
    return _index_of(vocabulary.files["spellings"])


@lru_cache(1)
def _index_of(spellings: File) -> StringIndex:
    mapped = spellings_of(Part(files={"spellings": spellings}))
    return StringIndex(pa.concat_arrays([mapped]))  # A copy does not keep a deleted file on disk.


def vocabulary_of(partition: Part) -> tuple[pa.Array, np.ndarray]:
    """The words by id, and their counts in all of the text."""
    table = partition.table("words")
    return column(table, "word"), numbers(table, "count")
