"""Which segmenter a document needs. That depends on its own text, and on no other's."""

import numpy as np
import regex

from ..kernels.arrays import Ragged
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import kernel
from .segmenters import ICU

# A language is the index of its segmenter here. ICU leaves Han and kana as they are.
LANGUAGES = (ICU, "chinese", "japanese")
NONE, CHINESE, JAPANESE = range(3)

# The columns of `count_scripts`. WORDS are the runs of letters with no two Han or kana in a row.
HAN, KANA, WORDS, CLAUSES = range(4)
LONGEST_NAME = 20  # Han and kana in a row. More are a clause, as are those before a mark below
# A text needs a segmenter with more Han and kana than this for each other word.
CHARACTERS_PER_WORD, CHARACTERS_PER_WORD_WITH_CLAUSES = 3.0, 0.5
LEAST_KANA = 0.1  # of the Han and kana of Japanese. Chinese that quotes a name has fewer

_OTHER, _CLAUSE_END, _LETTER, _HAN, _KANA = range(5)
_CLAUSE_ENDS = "\u3002\uff0c\uff01\uff1f\uff1b"  # the ideographic full stop, and wide , ! ? ;
_IS_HAN = regex.compile(r"\p{Han}")
_IS_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


def count_scripts(texts: Ragged) -> np.ndarray:
    """[text, column]. The counts of a text's chunks add up to its own."""
    counts = np.zeros((len(texts.offsets) - 1, 4), np.int64)
    _count(texts.frozen(), character_table(texts.values, _class_of, np.uint8), counts)
    return counts


def languages_of(counts: np.ndarray) -> np.ndarray:
    """Of each text. One that only quotes names in those scripts has none."""
    characters = counts[:, HAN] + counts[:, KANA]
    least = np.where(counts[:, CLAUSES], CHARACTERS_PER_WORD_WITH_CLAUSES, CHARACTERS_PER_WORD)
    language = np.where(counts[:, KANA] > LEAST_KANA * characters, JAPANESE, CHINESE)
    return np.where(characters > least * counts[:, WORDS], language, NONE).astype(np.uint8)


def _class_of(character: str) -> int:
    if not character.isalnum():
        return _CLAUSE_END if character in _CLAUSE_ENDS else _OTHER
    if _IS_HAN.match(character):
        return _HAN
    if _IS_KANA.match(character):
        return _KANA
    return _LETTER if character.isalpha() else _OTHER


@kernel
def _count(texts: Ragged, classes: np.ndarray, counts: np.ndarray) -> None:
    offsets, data = texts
    for text in range(len(counts)):
        at, end = offsets[text], offsets[text + 1]
        run, has_letters, has_run = 0, False, False  # Han and kana in a row; in this word
        while at < end:
            point, at = code_point_at(data, at)
            kind = classes[point]
            if kind >= _HAN:
                counts[text, HAN if kind == _HAN else KANA] += 1
                run += 1
            if run > LONGEST_NAME or (run and kind == _CLAUSE_END):
                counts[text, CLAUSES] += 1
            if kind < _HAN:
                run = 0
            has_letters |= kind >= _LETTER
            has_run |= run > 1
            if kind < _LETTER or at == end:
                if has_letters and not has_run:
                    counts[text, WORDS] += 1
                has_letters = has_run = False
