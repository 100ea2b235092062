"""Decides which segmenter a document needs. That depends on its own text, and on no other's."""

import numpy as np

from ..kernels.arrays import Ragged
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import bare_kernel
from .orthography import HAN_CHARACTER, KANA_CHARACTER
from .segmenters import ICU

# A language is the index of its segmenter here. ICU leaves Han and kana as they are.
LANGUAGES = (ICU, "chinese", "japanese")
NONE, CHINESE, JAPANESE = range(3)

# These are the columns of `count_scripts`. WORDS counts the runs of letters that have no two Han
# or kana in a row. CLAUSES counts signs of running text: a run of Han and kana that is too long for
# a name, or that ends in a clause mark.
HAN, KANA, WORDS, CLAUSES = range(4)
MAX_NAME_CHARACTERS = 20
# A text needs a segmenter if it has more Han and kana than this for each other word.
CHARACTERS_PER_WORD = 3.0
CHARACTERS_PER_WORD_WITH_CLAUSES = 0.5
MIN_KANA_SHARE = 0.1  # Japanese has more, and Chinese that quotes a Japanese name has less.

_OTHER, _CLAUSE_END, _LETTER, _HAN, _KANA = range(5)
_CLAUSE_ENDS = "\u3002\uff0c\uff01\uff1f\uff1b"  # the ideographic full stop, and wide , ! ? ;


def count_scripts(texts: Ragged) -> np.ndarray:
    """Returns counts as [text, column]. The counts of a text's chunks add up to its own."""
    counts = np.zeros((len(texts.offsets) - 1, 4), np.int64)
    _count_scripts(texts.frozen(), character_table(texts.values, _class_of, np.uint8), counts)
    return counts


def languages_of(counts: np.ndarray) -> np.ndarray:
    """The language of each text. It is NONE for one that only quotes names in Han or kana."""
    characters = counts[:, HAN] + counts[:, KANA]
    threshold = np.where(counts[:, CLAUSES], CHARACTERS_PER_WORD_WITH_CLAUSES, CHARACTERS_PER_WORD)
    needs_segmenter = characters > threshold * counts[:, WORDS]
    language = np.where(counts[:, KANA] > MIN_KANA_SHARE * characters, JAPANESE, CHINESE)
    return np.where(needs_segmenter, language, NONE).astype(np.uint8)


def _class_of(character: str) -> int:
    if not character.isalnum():
        return _CLAUSE_END if character in _CLAUSE_ENDS else _OTHER
    if HAN_CHARACTER.match(character):
        return _HAN
    if KANA_CHARACTER.match(character):
        return _KANA
    return _LETTER if character.isalpha() else _OTHER


@bare_kernel
def _count_scripts(texts: Ragged, classes: np.ndarray, counts: np.ndarray) -> None:
    offsets, data = texts
    for text in range(len(counts)):
        at, end = offsets[text], offsets[text + 1]
        run_length = 0  # of Han and kana in a row
        word_has_letters = word_has_run = False
        while at < end:
            point, at = code_point_at(data, at)
            character_class = classes[point]
            if character_class >= _HAN:
                counts[text, HAN if character_class == _HAN else KANA] += 1
                run_length += 1
            if run_length > MAX_NAME_CHARACTERS or (run_length and character_class == _CLAUSE_END):
                counts[text, CLAUSES] += 1
            if character_class < _HAN:
                run_length = 0
            word_has_letters |= character_class >= _LETTER
            word_has_run |= run_length > 1
            if character_class < _LETTER or at == end:
                if word_has_letters and not word_has_run:
                    counts[text, WORDS] += 1
                word_has_letters = word_has_run = False
