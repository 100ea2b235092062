"""Training text as one stream of word ids."""

import numpy as np
import pyarrow as pa

from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import column, numbers, pc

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


def vocabulary_of(partition: Part) -> tuple[pa.Array, np.ndarray]:
    """The words by id, and their counts in all of the text."""
    table = partition.table("words")
    return column(table, "word"), numbers(table, "count")
