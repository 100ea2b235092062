"""Text as what aliases are made of: words, marks, and single Chinese or Japanese characters.

Places count characters, through all the texts laid end to end. White space is no atom.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from ..arrays import Ragged, offsets_of
from ..characters import character_table, code_point_at
from ..jit import kernel
from ..words import Splitter, find_words

WORD, DIGIT, LETTERED, UNSPACED = 1, 2, 4, 8  # DIGIT: it starts with one
OPENS = 16  # a sentence or a line
JOINED = 32  # to the atom before it
INNER = 64  # of a segmenter's word
BARRIER = 128  # it starts a text or a paragraph, so no mention runs into it

BIN_BITS = 20  # words of the context are hashed to bins. Bin 0 is for what is no word
BATCH_BYTES = 2 << 20

_SPACE, _LINE, _MARK, _STOP, _IDEOGRAPH, _JOINER, _NUMERAL, _LETTER, _CAPITAL = range(9)
_IDEOGRAPHS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = regex.compile(r"[\p{Sentence_Terminal}:]")
_ALIKE = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2013\u03c2", "'''\"\"---\u03c3")
_PRIME = np.uint64(0x9E3779B97F4A7C15)


class Atoms(NamedTuple):
    offsets: np.ndarray  # of each text's atoms
    firsts: np.ndarray  # of each text's characters
    start: np.ndarray
    end: np.ndarray
    key: np.ndarray  # a hash of the atom in lower case
    bin: np.ndarray
    capitals: np.ndarray  # a bit for each character, the first one's lowest
    flags: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array, words: Splitter | None = None, cased: bool = True) -> "Atoms":
        """`words` finds the edges of words that no spaces divide."""
        data = Ragged.of(texts.cast(pa.large_string()))
        kinds = np.int64, np.int64, np.uint64, np.uint32, np.uint32, np.uint8
        edges = np.zeros((2, len(texts) + 1), np.int64)
        room = cls(*edges, *(np.empty(len(data.values), kind) for kind in kinds))
        _split(data, character_table(data.values, _describe, np.int32), room)
        atoms = cls(*edges, *(field[: room.offsets[-1]] for field in room[2:]))
        if not cased:
            atoms.capitals[:] = 0
        if words and words.segmenter != "none" and (atoms.flags & UNSPACED).any():
            _mark_inner(atoms, data, words)
        return atoms

    def within(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The range of the atoms that each range of characters touches."""
        return np.searchsorted(self.end, starts, "right"), np.searchsorted(self.start, ends)

    def text_at(self, starts: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, starts, "right") - 1


def batches(texts: pa.Array, rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """These rows and their texts, a few megabytes at a time."""
    numbers = offsets_of(Ragged.of(texts).lengths[rows])[:-1] // BATCH_BYTES
    for some in np.split(rows, np.flatnonzero(np.diff(numbers)) + 1) if len(rows) else ():
        yield some, texts.take(some)


@cache
def _describe(character: str) -> int:
    """Its code point in lower case, then four bits for its class."""
    category, lower = unicodedata.category(character), character.lower()[0].translate(_ALIKE)
    if character.isspace() or character in "\u200b\ufeff":
        kind = _LINE if character == "\n" else _SPACE
    elif category[0] == "L" and lower != "'" and not _IDEOGRAPHS.match(character):
        kind = _CAPITAL if category in ("Lu", "Lt") else _LETTER
    elif _IDEOGRAPHS.match(character):
        kind = _IDEOGRAPH
    elif category == "Nd":
        kind = _NUMERAL
    elif category[0] == "M" or character in "_\u200c\u200d":
        kind = _LETTER if character == "_" else _JOINER
    else:
        kind = _STOP if _STOPS.match(character) else _MARK
    return ord(lower) << 4 | kind


def _mark_inner(atoms: Atoms, data: Ragged, words: Splitter) -> None:
    """Text that needs no segmenter only quotes names. There, each run of characters is a word."""
    starts, _ = find_words(data, Splitter("unicode", words.segmenter, words.dictionary))
    is_edge = np.zeros(len(data.values), np.bool_)
    is_edge[starts] = True
    unspaced = atoms.flags & UNSPACED > 0
    inner = unspaced & np.roll(unspaced, 1) & ~is_edge[data.values & 0xC0 != 0x80][atoms.start]
    atoms.flags[inner] |= INNER


@kernel
def _split(texts: Ragged, table: np.ndarray, out: Atoms) -> None:
    offsets, data = texts
    count = place = 0
    for text in range(len(offsets) - 1):
        at, last, lines, pending, before = offsets[text], offsets[text + 1], 0, OPENS | BARRIER, 0
        while at < last:
            point, at = code_point_at(data, at)
            kind, folded, start, place = table[point] & 15, table[point] >> 4, place, place + 1
            if kind <= _LINE:
                lines += kind == _LINE
                pending = pending & ~JOINED | OPENS * (lines > 0) | BARRIER * (lines > 1)
                continue
            key = stem = np.uint64(folded) * _PRIME
            flags, capitals = pending, np.int64(kind == _CAPITAL)
            if kind >= _NUMERAL:
                flags |= WORD | (DIGIT if kind == _NUMERAL else LETTERED)
                while at < last:
                    point, following = code_point_at(data, at)
                    own = table[point] & 15
                    if own < _JOINER:
                        break
                    flags |= LETTERED * (own >= _LETTER)
                    capitals |= np.int64(own == _CAPITAL) << min(place - start, 31)
                    shorter, folded = key, table[point] >> 4
                    key = (key ^ key >> np.uint64(29) ^ np.uint64(folded)) * _PRIME
                    stem = shorter if folded == 115 and place - start > 2 else key  # a plural's s
                    at, place = following, place + 1
            elif kind == _IDEOGRAPH:  # a pair of these says about as much as a word
                flags |= WORD | LETTERED | UNSPACED
                stem = (key ^ key >> np.uint64(29) ^ np.uint64(before)) * _PRIME
            out.start[count], out.end[count], out.key[count] = start, place, key
            out.bin[count] = stem >> np.uint64(64 - BIN_BITS) if flags & WORD else 0
            out.capitals[count], out.flags[count] = capitals, flags
            pending = JOINED | (OPENS if kind == _STOP else 0 if flags & WORD else pending & OPENS)
            count, lines, before = count + 1, 0, folded * (kind == _IDEOGRAPH)
        out.offsets[text + 1], out.firsts[text + 1] = count, place
