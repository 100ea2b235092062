"""Finds dates: in figures, with English months, or with the Chinese and Japanese units."""

import re
from functools import cache

import numpy as np
import pyarrow as pa

from .....schemas.arrow.knowledge_tables import MentionKind
from ...kernels.arrays import look_up
from ..spans import MentionSpans
from ..words.atoms import BARRIER, DIGIT, JOINED, Atoms

_MONTHS = "january february march april may june july august september october november december"
_SUFFIXES = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
_MAX_DISTANCE = 2  # in atoms, between a number and any other part of its date

# The date pattern reads two characters for each atom. The first is + if the atom is joined to the
# one before, _ if a space divides them, and | after a break. The second is the atom's code in this
# table, or else n for a number and x for anything else.
_WORDS_BY_CODE = {
    "Y": [str(year) for year in range(1000, 2100)],
    "S": [f"{decade}s" for decade in range(1000, 2100, 10)],
    "D": [*map(str, range(1, 32)), *(f"0{day}" for day in range(1, 10))],
    "O": [f"{day}{_SUFFIXES.get(day, 'th')}" for day in range(1, 32)],
    "M": [*_MONTHS.split(), *(month[:3] for month in _MONTHS.split()), "sept"],
    "E": ["bc", "bce", "ad", "ce"],
    "c": ["century"],
    "o": ["of"],
    "y": ["年"],
    "m": ["月"],
    "d": ["日", "号"],
    "$": list("$€£¥#%"),
} | {mark: [mark] for mark in "-/.,:"}
_DATE = re.compile(
    rb"""(?: (?<![nDY]\+[.,:/])(?<!\$)\+ | [_|] ) (?:
        Y\+[-/]\+D\+[-/]\+D | D\+[./]\+D\+[./]\+Y
      | [DO](?:_o)?_M(?:(?:\+[,.])?_Y)? | M(?:\+\.)?_[DO](?:(?:[+_],)?_Y)? | M(?:_o|\+[,.])?_Y
      | [Yn][+_]y(?:[+_]D[+_]m(?:[+_]D[+_]d)?)? | D[+_]m[+_]D[+_]d
      | O(?:_|\+-\+)c(?:_E)? | [nDY]_E | [YS]
    ) (?!\+[.,:]\+[nDY]|\+\$)""",
    re.VERBOSE,
)


def find_dates(atoms: Atoms) -> MentionSpans:
    near = _atoms_near_numbers(atoms)
    matches = [match.span() for match in _DATE.finditer(_encode_atoms(atoms, near))]
    firsts, lasts = np.array(matches, np.int64).reshape(-1, 2).T // 2
    starts, ends = atoms.start[near[firsts]], atoms.end[near[lasts - 1]]
    return MentionSpans.unlinked(atoms.text_at(starts), starts, ends, MentionKind.DATE)


def _atoms_near_numbers(atoms: Atoms) -> np.ndarray:
    numbers = np.flatnonzero(atoms.flags & DIGIT)
    is_near = np.zeros(len(atoms.flags) + 2 * _MAX_DISTANCE, np.bool_)
    for shift in range(2 * _MAX_DISTANCE + 1):
        is_near[numbers + shift] = True
    return np.flatnonzero(is_near[_MAX_DISTANCE:-_MAX_DISTANCE])


def _encode_atoms(atoms: Atoms, indices: np.ndarray) -> bytes:
    """Spells these atoms in the two characters each that the date pattern reads."""
    flags = atoms.flags[indices]
    keys, codes_by_key = _codes_by_key()
    rows, is_listed = look_up(keys, atoms.key[indices])
    codes = np.where(flags & DIGIT, ord("n"), ord("x"))
    codes[is_listed] = codes_by_key[rows[is_listed]]
    # Months and eras need a capital, or `may` and `ad` would count.
    codes[np.isin(codes, list(b"ME")) & (atoms.capitals[indices] == 0)] = ord("x")

    separators = np.where(flags & JOINED, ord("+"), ord("_"))
    follows_gap = np.diff(indices, prepend=-2) > 1
    separators[(flags & BARRIER > 0) | follows_gap] = ord("|")
    return np.stack([separators, codes], axis=1).astype(np.uint8).tobytes()


@cache
def _codes_by_key() -> tuple[np.ndarray, np.ndarray]:
    """The sorted keys of the listed words, and their codes."""
    codes = {word: ord(code) for code, words in _WORDS_BY_CODE.items() for word in words}
    keys = Atoms.of(pa.array(list(codes))).key
    order = np.argsort(keys)
    return keys[order], np.array(list(codes.values()))[order]
