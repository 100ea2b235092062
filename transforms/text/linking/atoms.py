"""Text as what aliases are made of: words, marks, and the single letters of unspaced scripts.

Places count characters, through all the texts laid end to end. White space is no atom, and an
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

from ..kernels.arrays import Ragged, offsets_of
from ..kernels.characters import character_table, code_point_at
from ..kernels.jit import inlined, kernel
from ..words.clitics import TAKES_CLITICS
from ..words.orthography import (
    STRESS_MARKS,
    STRESSED_VOWELS,
    ZERO_WIDTH_SPACE,
    Orthography,
    Role,
    has_greek_accent,
)
from ..words.splitter import Splitter, find_words

WORD, DIGIT, LETTERED, UNSPACED = 1, 2, 4, 8  # DIGIT: it starts with one
OPENS = 16  # a sentence or a line
JOINED = 32  # to the atom before it
INNER = 64  # of a segmenter's word
BARRIER = 128  # it starts a text or a paragraph, so no mention runs into it
# An atom has these if one of its letters does.
CASELESS, WITH_CLITICS, SOUTHEAST_ASIAN = 256, 512, 1024
_TRAITS = CASELESS | WITH_CLITICS | SOUTHEAST_ASIAN

BIN_BITS = 20  # words of the context are hashed to bins. Bin 0 is for what is no word
BATCH_BYTES = 2 << 20

# The kinds of character. An atom goes on through those from _INVISIBLE up to a limit.
_SPACE, _LINE, _MARK, _STOP, _IDEOGRAPH, _CLUSTER = range(6)
_INVISIBLE, _OPTIONAL, _STRESS, _JOINER, _NUMERAL, _LETTER, _CAPITAL = range(6, 13)
_KIND, _ACCENTED, _TAKES_STRESS = 15, 16, 32  # the low bits of a character's entry
_KINDS = {
    Role.INVISIBLE: _INVISIBLE,
    Role.OPTIONAL: _OPTIONAL,
    Role.MARK: _JOINER,
    Role.SOUTHEAST_ASIAN: _CLUSTER,
}
_IDEOGRAPHS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_STOPS = regex.compile(r"[\p{Sentence_Terminal}:]")
_ALIKE = str.maketrans("\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2013", "'''\"\"---")
_HEBREW_QUOTES = str.maketrans("\u05f3\u05f4", "'\"")
# Above its flags, an entry has the character's case folding: up to three code points.
_FOLDED, _POINT_BITS = 11, 18
_PRIME = np.uint64(0x9E3779B97F4A7C15)


class Atoms(NamedTuple):
    offsets: np.ndarray  # of each text's atoms
    firsts: np.ndarray  # of each text's characters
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
        kinds = np.int64, np.int64, np.uint64, np.uint32, np.uint32, np.uint32, np.uint16
        edges = np.zeros((2, len(texts) + 1), np.int64)
        room = cls(*edges, *(np.empty(len(data.values), kind) for kind in kinds))
        _split(data, character_table(data.values, partial(_describe, orthography), np.uint64), room)
        atoms = cls(*edges, *(field[: room.offsets[-1]] for field in room[2:]))
        if not cased:
            atoms.capitals[:] = atoms.spelling[:] = 0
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


def mark_inner(atoms: Atoms, texts: pa.Array, words: Splitter) -> None:
    """Flags the unspaced letters that start no word. With no segmenter, any Han or kana may."""
    wanted = SOUTHEAST_ASIAN if words.segmenter == "none" else UNSPACED
    places = np.flatnonzero(atoms.flags & wanted)
    places = places[1:][np.diff(places) == 1]
    if not len(places):
        return
    rows, ranks = np.unique(atoms.text_at(atoms.start[places]), return_inverse=True)
    data = Ragged.of(texts.take(rows).cast(pa.large_string()))
    is_edge = np.zeros(len(data.values), np.bool_)
    is_edge[find_words(data, replace(words, split="unicode"))[0]] = True
    shifts = offsets_of(np.diff(atoms.firsts)[rows])[:-1] - atoms.firsts[rows]
    is_edge = is_edge[data.values & 0xC0 != 0x80][atoms.start[places] + shifts[ranks]]
    atoms.flags[places[~is_edge]] |= INNER


@cache
def _describe(orthography: Orthography, character: str) -> int:
    """Its entry in the table that `_split` reads."""
    folded = orthography.caseless(character).translate(_ALIKE)
    entry = _kind_of(orthography, character)
    if orthography is not Orthography.LEGACY:
        folded, entry = folded.translate(_HEBREW_QUOTES), entry | _traits_of(character)
    points = sum(ord(each) << _POINT_BITS * at for at, each in enumerate(folded))
    return points << _FOLDED | entry


def _kind_of(orthography: Orthography, character: str) -> int:
    role, category = orthography.role(character), unicodedata.category(character)
    if character in STRESS_MARKS and orthography is not Orthography.LEGACY:
        return _STRESS
    if role in _KINDS:
        return _KINDS[role]
    if character.isspace() or character in (ZERO_WIDTH_SPACE, "\ufeff"):
        return _LINE if character == "\n" else _SPACE
    if _IDEOGRAPHS.match(character):
        return _IDEOGRAPH
    if character == "_" or (category[0] == "L" and character.translate(_ALIKE) != "'"):
        return _CAPITAL if category in ("Lu", "Lt") else _LETTER
    if category == "Nd":
        return _NUMERAL
    return _STOP if _STOPS.match(character) else _MARK


def _traits_of(character: str) -> int:
    role = Orthography.UNICODE.role(character)
    is_caseless = unicodedata.category(character) == "Lo"
    traits = {
        CASELESS: is_caseless,
        WITH_CLITICS: is_caseless and TAKES_CLITICS.match(character),
        SOUTHEAST_ASIAN: role is Role.SOUTHEAST_ASIAN,
        _ACCENTED: has_greek_accent(character),
        _TAKES_STRESS: character in STRESSED_VOWELS,
    }
    return sum(trait for trait, holds in traits.items() if holds)


@inlined
def _hashed(key: np.uint64, point: np.uint64) -> np.uint64:
    return (key ^ key >> np.uint64(29) ^ point) * _PRIME


@inlined
def _extended(key: np.uint64, points: np.uint64) -> np.uint64:
    while points >> np.uint64(_POINT_BITS):
        key = _hashed(key, points & np.uint64((1 << _POINT_BITS) - 1))
        points >>= np.uint64(_POINT_BITS)
    return _hashed(key, points)


@kernel
def _split(texts: Ragged, table: np.ndarray, out: Atoms) -> None:
    offsets, data = texts
    count = place = 0
    for text in range(len(offsets) - 1):
        at, last, lines, pending = offsets[text], offsets[text + 1], 0, OPENS | BARRIER
        before = np.uint64(0)  # the unspaced letter before this one
        while at < last:
            point, at = code_point_at(data, at)
            entry, first = np.int64(table[point]), table[point] >> np.uint64(_FOLDED)
            kind, start, place = entry & _KIND, place, place + 1
            if kind <= _LINE:
                lines += kind == _LINE
                pending = pending & ~JOINED | OPENS * (lines > 0) | BARRIER * (lines > 1)
                continue
            if kind in (_INVISIBLE, _OPTIONAL):
                continue
            flags, limit = pending, _OPTIONAL
            if kind >= _NUMERAL:
                flags, limit = flags | WORD | (DIGIT if kind == _NUMERAL else LETTERED), _CAPITAL
            elif kind in (_IDEOGRAPH, _CLUSTER):
                flags |= WORD | LETTERED | UNSPACED
                limit = _JOINER if kind == _CLUSTER else _OPTIONAL

            key = stem = _extended(np.uint64(0), first)
            capitals, accents = np.int64(kind == _CAPITAL), entry & _ACCENTED
            traits, size, end = entry, 1, place
            while at < last:
                point, following = code_point_at(data, at)
                next_entry = np.int64(table[point])
                next_kind = next_entry & _KIND
                if next_kind < _INVISIBLE or next_kind > limit:
                    break
                at, place = following, place + 1
                if next_kind == _INVISIBLE:
                    continue
                end = place
                if next_kind == _OPTIONAL or (next_kind == _STRESS and entry & _TAKES_STRESS):
                    continue
                entry, folded = next_entry, table[point] >> np.uint64(_FOLDED)
                flags |= LETTERED * (next_kind >= _LETTER)
                capitals |= np.int64(next_kind == _CAPITAL) << min(size, 31)
                accents |= (entry & _ACCENTED) << size % 16
                shorter, key = key, _extended(key, folded)
                stem = shorter if folded == 115 and size > 2 else key  # a plural's s
                traits, size = traits | entry, size + 1

            if flags & UNSPACED:  # a pair of these says about as much as a word
                stem = _hashed(key, before)
            out.start[count], out.end[count], out.key[count] = start, end, key
            out.bin[count] = stem >> np.uint64(64 - BIN_BITS) if flags & WORD else 0
            out.capitals[count], out.spelling[count] = capitals, capitals ^ accents << 12
            out.flags[count] = flags | traits & _TRAITS
            pending = JOINED | (OPENS if kind == _STOP else 0 if flags & WORD else pending & OPENS)
            count, lines = count + 1, 0
            before = first if flags & UNSPACED else np.uint64(0)
        out.offsets[text + 1], out.firsts[text + 1] = count, place
