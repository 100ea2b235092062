"""Dates: in figures, with English months, or with the Chinese and Japanese units."""

import re
from functools import cache

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import Mention
from ..kernels.arrays import look_up
from .atoms import BARRIER, DIGIT, JOINED, Atoms
from .spans import Spans

_MONTHS = "january february march april may june july august september october november december"
_SUFFIXES = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
_REACH = 2  # atoms from a figure

# The pattern reads one letter for each atom, after a + if it is joined to the last or else a _.
_LETTERS = {
    "Y": [*map(str, range(1000, 2100))],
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
    "$": [*"$€£¥#%"],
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


def find_dates(atoms: Atoms) -> Spans:
    """Only what is near a figure is looked at."""
    figures = np.flatnonzero(atoms.flags & DIGIT)
    is_near = np.zeros(len(atoms.flags) + 2 * _REACH, np.bool_)
    for step in range(2 * _REACH + 1):
        is_near[figures + step] = True
    near = np.flatnonzero(is_near[_REACH:-_REACH])
    (keys, letters), flags = _table(), atoms.flags[near]
    rows, found = look_up(keys, atoms.key[near])
    code = np.empty((len(near), 2), np.uint8)
    code[:, 1] = np.where(found, letters[rows * found], np.where(flags & DIGIT, ord("n"), ord("x")))
    code[np.isin(code[:, 1], [*b"ME"]) & (atoms.capitals[near] == 0), 1] = ord("x")
    code[:, 0] = np.where(flags & JOINED, ord("+"), ord("_"))
    code[(flags & BARRIER > 0) | (np.diff(near, prepend=-2) > 1), 0] = ord("|")
    spans = [match.span() for match in _DATE.finditer(code.tobytes())]
    firsts, lasts = np.array(spans, np.int64).reshape(-1, 2).T // 2
    starts, ends = atoms.start[near[firsts]], atoms.end[near[lasts - 1]]
    return Spans.unlinked(atoms.text_at(starts), starts, ends, Mention.DATE)


@cache
def _table() -> tuple[np.ndarray, np.ndarray]:
    letters = {word: ord(letter) for letter, words in _LETTERS.items() for word in words}
    keys = Atoms.of(pa.array(letters)).key
    return np.sort(keys), np.array([*letters.values()])[np.argsort(keys)]
