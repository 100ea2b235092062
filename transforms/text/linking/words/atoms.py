"""Splits text into atoms, the units of an alias: words, marks, and letters of unspaced scripts.

Offsets count characters through all the texts laid end to end. White space is no atom, and an
invisible character is at most part of one.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import regex

from ...kernels.arrays import Ragged, offsets_of
from ...kernels.characters import character_table, code_point_at
from ...kernels.jit import bare_kernel, helper
from ...words.clitics import TAKES_CLITICS
from ...words.orthography import (
    STRESS_MARKS,
    STRESSED_VOWELS,
    ZERO_WIDTH_SPACE,
    Orthography,
    Role,
    has_greek_accent,
)
from ...words.splitter import Splitter, find_words

# These are the flags of an atom.
WORD = 1
DIGIT = 2  # starts with a digit
LETTERED = 4  # has a letter
UNSPACED = 8  # is a letter of a script without spaces
OPENS = 16  # starts a sentence or a line
JOINED = 32  # touches the atom before it
INNER = 64  # lies inside a word that a segmenter has found
BARRIER = 128  # starts a text or a paragraph, so no mention runs into it
# An atom has these flags if one of its letters does.
CASELESS = 256
WITH_CLITICS = 512
SOUTHEAST_ASIAN = 1024
_LETTER_FLAGS = CASELESS | WITH_CLITICS | SOUTHEAST_ASIAN
HAS_LATER_DIGIT = 2048
ENDS_IN_S = 4096
FOLDED = 8192  # differs from the text: its key is folded, or a filler before it is left out

BIN_BITS = 20  # Context words are hashed to bins. Bin 0 is for atoms that are no words.
BATCH_BYTES = 2 << 20

# These are the classes of characters. An atom continues through the classes from _INVISIBLE up to
# a limit, which its first character sets.
_SPACE, _LINE, _MARK, _STOP, _IDEOGRAPH, _CLUSTER = range(6)
_INVISIBLE, _OPTIONAL, _STRESS, _JOINER, _NUMERAL, _LETTER, _CAPITAL = range(6, 13)
_CLASS_BY_ROLE = {
    Role.INVISIBLE: _INVISIBLE,
    Role.OPTIONAL: _OPTIONAL,
    Role.MARK: _JOINER,
    Role.SOUTHEAST_ASIAN: _CLUSTER,
}
# From its lowest bits up, a character's table entry has its class, two bits of its own, its letter
# flags, and its case folding as up to three code points.
_CLASS_MASK = 15
_ACCENTED = 16
_TAKES_STRESS = 32
_FOLDING_SHIFT = 11
_POINT_BITS = 18

_IDEOGRAPHS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = regex.compile(r"[\p{Sentence_Terminal}:]")
_TO_ASCII_MARKS = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2013", "'''\"\"---")
_HEBREW_QUOTES = str.maketrans("\u05f3\u05f4", "'\"")
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PLURAL_S = ord("s")

# For each of some spans, the index of its first atom, and the index after its last.
AtomRanges = tuple[np.ndarray, np.ndarray]


class Atoms(NamedTuple):
    offsets: np.ndarray  # Text i has the atoms from `offsets[i]` to the next.
    firsts: np.ndarray  # Text i has the characters from `firsts[i]` to the next.
    start: np.ndarray
    end: np.ndarray
    key: np.ndarray  # a hash of the atom, without case or optional characters
    bin: np.ndarray
    capitals: np.ndarray  # a bit for each letter, the first one's lowest
    spelling: np.ndarray  # the same, with high bits flipped for Greek accents, which keys lack
    flags: np.ndarray

    @classmethod
    def of(
        cls, texts: pa.Array, orthography: Orthography = Orthography.UNICODE, cased: bool = True
    ) -> "Atoms":
        data = Ragged.of(texts.cast(pa.large_string()))
        max_atoms = len(data.values)
        buffers = cls(
            offsets=np.zeros(len(texts) + 1, np.int64),
            firsts=np.zeros(len(texts) + 1, np.int64),
            start=np.empty(max_atoms, np.int64),
            end=np.empty(max_atoms, np.int64),
            key=np.empty(max_atoms, np.uint64),
            bin=np.empty(max_atoms, np.uint32),
            capitals=np.empty(max_atoms, np.uint32),
            spelling=np.empty(max_atoms, np.uint32),
            flags=np.empty(max_atoms, np.uint16),
        )
        table = character_table(data.values, partial(_table_entry, orthography), np.uint64)
        _split_atoms(data, table, buffers)
        offsets, firsts, *per_atom = buffers
        atoms = cls(offsets, firsts, *(field[: offsets[-1]] for field in per_atom))
        if not cased:
            atoms.capitals[:] = 0
            atoms.spelling[:] = 0
        return atoms

    def where(self, is_kept: np.ndarray) -> "Atoms":
        kept = np.flatnonzero(is_kept)
        offsets = np.searchsorted(kept, self.offsets)
        return Atoms(offsets, self.firsts, *(field[kept] for field in self[2:]))

    def within(self, starts: np.ndarray, ends: np.ndarray) -> AtomRanges:
        """The range of the atoms that each range of characters touches."""
        return np.searchsorted(self.end, starts, "right"), np.searchsorted(self.start, ends)

    def text_at(self, starts: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, starts, "right") - 1


@cache
def keys_of(strings: tuple[str, ...]) -> np.ndarray:
    """The keys of strings that are one atom each."""
    return Atoms.of(pa.array(strings, pa.large_string())).key.copy()


def is_any_of(keys: np.ndarray, strings: tuple[str, ...]) -> np.ndarray:
    """Whether each key is that of one of these few words or marks."""
    is_one = np.zeros(len(keys), np.bool_)
    for key in keys_of(strings):
        is_one |= keys == key
    return is_one


def batches(texts: pa.Array, rows: np.ndarray) -> Iterator[tuple[np.ndarray, pa.Array]]:
    """Yields these rows and their texts, a few megabytes at a time."""
    if not len(rows):
        return
    batch_numbers = offsets_of(Ragged.of(texts).lengths[rows])[:-1] // BATCH_BYTES
    for batch in np.split(rows, np.flatnonzero(np.diff(batch_numbers)) + 1):
        yield batch, texts.take(batch)


def mark_inner(atoms: Atoms, texts: pa.Array, splitter: Splitter) -> None:
    """Flags the unspaced letters that start no word. With no segmenter, any Han or kana may."""
    segmented_flag = SOUTHEAST_ASIAN if splitter.segmenter == "none" else UNSPACED
    letters = np.flatnonzero(atoms.flags & segmented_flag)
    letters = letters[1:][np.diff(letters) == 1]  # The first of each run starts a word anyway.
    if not len(letters):
        return
    rows, row_indices = np.unique(atoms.text_at(atoms.start[letters]), return_inverse=True)
    data = Ragged.of(texts.take(rows).cast(pa.large_string()))
    word_starts, _ = find_words(data, replace(splitter, split="unicode"))
    byte_starts_word = np.zeros(len(data.values), np.bool_)
    byte_starts_word[word_starts] = True
    character_starts_word = byte_starts_word[data.values & 0xC0 != 0x80]

    # These shifts take an offset in all texts to one in the segmented texts alone.
    shifts = offsets_of(np.diff(atoms.firsts)[rows])[:-1] - atoms.firsts[rows]
    starts_word = character_starts_word[atoms.start[letters] + shifts[row_indices]]
    atoms.flags[letters[~starts_word]] |= INNER


@cache
def _table_entry(orthography: Orthography, character: str) -> int:
    folded = orthography.caseless(character).translate(_TO_ASCII_MARKS)
    entry = _class_of(orthography, character)
    if orthography is not Orthography.LEGACY:
        folded = folded.translate(_HEBREW_QUOTES)
        entry |= _flags_of(character)
    points = sum(ord(letter) << (_POINT_BITS * index) for index, letter in enumerate(folded))
    return points << _FOLDING_SHIFT | entry


def _class_of(orthography: Orthography, character: str) -> int:
    if character in STRESS_MARKS and orthography is not Orthography.LEGACY:
        return _STRESS
    role = orthography.role(character)
    if role in _CLASS_BY_ROLE:
        return _CLASS_BY_ROLE[role]
    if character.isspace() or character in (ZERO_WIDTH_SPACE, "\ufeff"):
        return _LINE if character == "\n" else _SPACE
    if _IDEOGRAPHS.match(character):
        return _IDEOGRAPH
    category = unicodedata.category(character)
    if character == "_" or (category[0] == "L" and character.translate(_TO_ASCII_MARKS) != "'"):
        return _CAPITAL if category in ("Lu", "Lt") else _LETTER
    if category == "Nd":
        return _NUMERAL
    return _STOP if _STOPS.match(character) else _MARK


def _flags_of(character: str) -> int:
    is_caseless = unicodedata.category(character) == "Lo"
    conditions = {
        CASELESS: is_caseless,
        WITH_CLITICS: is_caseless and TAKES_CLITICS.match(character),
        SOUTHEAST_ASIAN: Orthography.UNICODE.role(character) is Role.SOUTHEAST_ASIAN,
        _ACCENTED: has_greek_accent(character),
        _TAKES_STRESS: character in STRESSED_VOWELS,
    }
    return sum(flag for flag, holds in conditions.items() if holds)


@helper
def _hash_point(key: np.uint64, point: np.uint64) -> np.uint64:
    return (key ^ key >> np.uint64(29) ^ point) * _MULTIPLIER


@helper
def _hash_folding(key: np.uint64, points: np.uint64) -> np.uint64:
    while points >> np.uint64(_POINT_BITS):
        key = _hash_point(key, points & np.uint64((1 << _POINT_BITS) - 1))
        points >>= np.uint64(_POINT_BITS)
    return _hash_point(key, points)


@helper
def _start_atom(first_class: int) -> tuple[int, int]:
    """The flags that a first character gives its atom, and the last class that continues it."""
    if first_class == _NUMERAL:
        return WORD | DIGIT, _CAPITAL
    if first_class > _NUMERAL:
        return WORD | LETTERED, _CAPITAL
    if first_class == _CLUSTER:
        return WORD | LETTERED | UNSPACED, _JOINER
    if first_class == _IDEOGRAPH:
        return WORD | LETTERED | UNSPACED, _OPTIONAL
    return 0, _OPTIONAL


@bare_kernel
def _split_atoms(texts: Ragged, table: np.ndarray, out: Atoms) -> None:
    """`at` counts bytes, and `position` counts characters."""
    offsets, data = texts
    count = position = 0
    for text in range(len(offsets) - 1):
        at, text_end = offsets[text], offsets[text + 1]
        next_flags = OPENS | BARRIER  # what the next atom gets from the text before it
        line_breaks = 0
        previous_unspaced = np.uint64(0)  # the last atom's letter, if it was an unspaced one
        while at < text_end:
            point, at = code_point_at(data, at)
            start = position
            position += 1
            entry = np.int64(table[point])
            first_class = entry & _CLASS_MASK
            if first_class <= _LINE:
                next_flags &= ~JOINED
                if first_class == _LINE:
                    line_breaks += 1
                    next_flags |= OPENS if line_breaks == 1 else BARRIER
                continue
            if _INVISIBLE <= first_class <= _OPTIONAL:
                continue

            flags, max_class = _start_atom(first_class)
            flags |= next_flags | (entry & _LETTER_FLAGS)
            first_letter = table[point] >> np.uint64(_FOLDING_SHIFT)
            key = stem = _hash_folding(np.uint64(0), first_letter)
            capitals = np.int64(first_class == _CAPITAL)
            accents = entry & _ACCENTED
            letters = 1
            end = position
            while at < text_end:
                point, after = code_point_at(data, at)
                next_entry = np.int64(table[point])
                next_class = next_entry & _CLASS_MASK
                if next_class < _INVISIBLE or next_class > max_class:
                    break
                at = after
                position += 1
                if next_class == _INVISIBLE:
                    continue
                end = position
                if next_class == _OPTIONAL or (next_class == _STRESS and entry & _TAKES_STRESS):
                    continue
                entry = next_entry
                flags |= entry & _LETTER_FLAGS
                if next_class >= _LETTER:
                    flags |= LETTERED
                elif next_class == _NUMERAL:
                    flags |= HAS_LATER_DIGIT
                capitals |= np.int64(next_class == _CAPITAL) << min(letters, 31)
                accents |= (entry & _ACCENTED) << (letters % 16)
                letter = table[point] >> np.uint64(_FOLDING_SHIFT)
                without_letter = key
                key = _hash_folding(key, letter)
                stem = without_letter if letter == _PLURAL_S and letters > 2 else key
                letters += 1

            if stem != key:
                flags |= ENDS_IN_S
            if flags & UNSPACED:  # A pair of such letters says about as much as a word.
                stem = _hash_point(key, previous_unspaced)
            out.start[count] = start
            out.end[count] = end
            out.key[count] = key
            out.bin[count] = stem >> np.uint64(64 - BIN_BITS) if flags & WORD else 0
            out.capitals[count] = capitals
            out.spelling[count] = capitals ^ (accents << 12)
            out.flags[count] = flags
            count += 1

            if first_class == _STOP:
                next_flags = JOINED | OPENS
            elif flags & WORD:
                next_flags = JOINED
            else:  # A quotation mark or the like passes the opening of a sentence on.
                next_flags = JOINED | (next_flags & OPENS)
            line_breaks = 0
            previous_unspaced = first_letter if flags & UNSPACED else np.uint64(0)
        out.offsets[text + 1] = count
        out.firsts[text + 1] = position
