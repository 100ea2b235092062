"""Training text as one stream of word ids."""

import numpy as np
import pyarrow as pa

from ...schemas.artifacts import Part
from .arrays import column, numbers

END = -1  # stands before and after every line
GAP = -2  # stands for a word that is not in the vocabulary
UNKNOWN_WORD = "<unk>"


def ids_of(partition: Part) -> np.ndarray:
    return numbers(partition.table("ids"), "id")


def spellings_of(partition: Part) -> pa.Array:
    return column(partition.table("spellings"), "word")


def vocabulary_of(partition: Part) -> tuple[pa.Array, np.ndarray]:
    """The words by id, and their counts in all of the text."""
    table = partition.table("words")
    return column(table, "word"), numbers(table, "count")
