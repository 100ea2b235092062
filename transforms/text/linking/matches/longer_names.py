"""Finds the matches that are only part of a longer name, as in `non-small cell lung cancer`."""

import numpy as np

from .....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ...kernels.arrays import spread_ranges
from ...kernels.search import has_hashes
from ..spans import MentionSpans
from ..table.aliases import Aliases, hash_ranges
from ..table.common_aliases import ORDINARY_WORD
from ..table.name_edges import Modifiers, is_numeral
from ..words.atoms import (
    BARRIER,
    CASELESS,
    JOINED,
    LETTERED,
    OPENS,
    UNSPACED,
    WORD,
    Atoms,
    is_any_of,
)
from ..words.common_words import common_words

MAX_MODIFIERS = 4  # on each side
_NEGATIONS = ("non", "pseudo", "anti")
_CONJUNCTIONS = ("and", "or", "&", "/", "und", "oder", "et", "ou")
_UNITS = ("%", "percent", "times", "minutes", "hours", "days", "weeks", "months", "years")
_OF = ("of",)
_PADDING = 4  # atoms, so that a look past either end of the texts finds a barrier


class Neighbours:
    """Looks at the atoms around the linker's own mentions, and grows those mentions over them."""

    def __init__(self, atoms: Atoms, folded_keys: np.ndarray, spans: MentionSpans, language: str):
        self._atoms = atoms
        self._folded = atoms._replace(key=folded_keys)
        self._spans = spans
        self._words = common_words(language)
        self._first, self._last = atoms.within(spans.start, spans.end)
        self._flags = np.append(atoms.flags, np.full(_PADDING, BARRIER, np.uint16))
        self._is_taken = np.zeros(len(self._flags), np.bool_)
        self._is_taken[len(atoms.flags) :] = True
        self._is_taken[spread_ranges(self._first, self._last)[1]] = True
        self._is_part = np.zeros(len(spans.start), np.bool_)
        self._is_grown = np.zeros(len(spans.start), np.bool_)

    def spans(self) -> MentionSpans:
        """The grown spans. One that is part of a longer name is left unsure."""
        spans = self._spans
        grown = np.flatnonzero(self._is_grown)
        starts, ends = spans.start.copy(), spans.end.copy()
        starts[grown] = self._atoms.start[self._first[grown]]
        ends[grown] = self._atoms.end[self._last[grown] - 1]
        entities = np.where(self._is_part, NO_ENTITY, spans.entity)
        kinds = np.where(self._is_part, MentionKind.UNSURE, spans.kind)
        return MentionSpans(spans.text, starts, ends, entities, kinds)

    def join_conjuncts(self, rows: np.ndarray, aliases: Aliases) -> None:
        """`front and rear bumper` is one mention, if `front bumper` is an alias too."""
        rows = rows[self._last[rows] - self._first[rows] > 1]
        word = self._first[rows] - 1
        is_joined = self._is(word, _CONJUNCTIONS) | self._is(word, ("-",))
        rows, word = rows[is_joined], word[is_joined] - 1
        for _ in range(2):  # as in `and/or`
            word -= self._is(word, _CONJUNCTIONS)
        has_same_case = (
            self._atoms.capitals.take(word, mode="clip") == self._atoms.capitals[self._first[rows]]
        )
        is_word = self._is_free_word(word) & (has_same_case | ~self._follows_on(word))
        rows, word = rows[is_word], word[is_word]

        firsts, lasts = self._first[rows], self._last[rows]
        keys = self._folded.key.copy()
        keys[firsts] = keys[word]
        conjuncts = hash_ranges(self._atoms._replace(key=keys), firsts, lasts).keys
        is_alias = has_hashes(aliases.key, conjuncts)
        self._grow_left(rows[is_alias], word[is_alias])

    def add_modifiers(self, rows: np.ndarray, modifiers: Modifiers) -> None:
        """Takes in the words that make other names in the table, and hyphenated prefixes."""
        self._add_number(rows, modifiers.numbered)
        left = right = rows
        for _ in range(MAX_MODIFIERS):
            first = self._first[left]
            has_hyphen = self._is_hyphen(first - 1)
            word = first - 1 - has_hyphen
            is_word = self._is_free_word(word)
            left, word, has_hyphen = left[is_word], word[is_word], has_hyphen[is_word]
            is_modifier = self._is_unusual(word) & self._is_among(word, modifiers.before)
            # A proper name stays one after a hyphen, as in `ex-Google` or `Paris-London`.
            is_lower = self._atoms.capitals[first[is_word]] == 0
            is_lower &= self._flags[first[is_word]] & CASELESS == 0
            is_modifier |= (has_hyphen & is_lower) | self._is(word, _NEGATIONS)
            left = self._grow_left(left[is_modifier], word[is_modifier])

            word = self._last[right]
            right = right[self._is_free_word(word) & self._follows_on(word)]
            word = self._last[right]
            is_marked = self._is_unusual(word) | self._is_capitalised(word)
            right = self._grow_right(right[self._is_among(word, modifiers.after) & is_marked])
            self._is_part[np.append(left, right)] = True

    def add_negations(self, rows: np.ndarray) -> None:
        word = self._first[rows] - 1
        word -= self._is_hyphen(word)
        is_negated = self._is(word, _NEGATIONS)
        self._is_part[self._grow_left(rows[is_negated], word[is_negated])] = True

    def add_capitalised_words(self, rows: np.ndarray) -> None:
        """Takes in the rest of a proper name: `Pakistan Navy`, or `University of Maryland`.

        A capitalised word before a name of several words is often a title, and is no such evidence.
        """
        rows = rows[self._atoms.capitals[self._first[rows]] & 1 > 0]
        words = rows[self._last[rows] - self._first[rows] == 1]
        self._doubt_initials(rows)
        for _ in range(MAX_MODIFIERS):
            after = self._last[rows]
            rows = rows[self._is_capitalised(after + self._is_hyphen(after))]
            self._is_part[rows] = True
            rows = self._grow_right(rows[self._is_free_word(self._last[rows])])

        before = self._first[words] - 1
        before -= self._is(before, _OF) | self._is_hyphen(before)
        is_continued = self._is_capitalised(before) & self._follows_on(before + 1)
        is_continued &= self._follows_on(self._first[words])
        self._is_part[words[is_continued]] = True
        self._grow_left(words[is_continued], before[is_continued])

    def _doubt_initials(self, rows: np.ndarray) -> None:
        """The `U` of `The U.S.`, or the `W.` of `J. W. Foust`, does not end a name."""
        last = self._last[rows] - 1
        last -= self._is(last, (".",))
        is_letter = self._atoms.end[last] - self._atoms.start[last] == 1
        is_initial = is_letter & self._is(last + 1, (".",)) & self._follows_on(last + 1)
        is_continued = self._flags[last + 2] & (JOINED | WORD) == JOINED | WORD
        self._is_part[rows[is_initial & (is_continued | (last == self._first[rows]))]] = True

    def _add_number(self, rows: np.ndarray, numbered: np.ndarray) -> None:
        """`Galaxy S25` is not `Galaxy`, if the table has a `Galaxy S24`."""
        word = self._last[rows]
        rows = rows[~self._is_taken[word] & self._follows_on(word)]
        word = self._last[rows]
        is_quantity = self._is(word + 1, _UNITS) & self._follows_on(word + 1)
        rows = rows[is_numeral(self._atoms, word) & ~is_quantity]
        keys = hash_ranges(self._folded, self._first[rows], self._last[rows]).keys
        self._is_part[self._grow_right(rows[has_hashes(numbered, keys)])] = True

    def _grow_left(self, rows: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """Returns the rows that could grow, since no other mention and no break was in the way."""
        owners, atoms = spread_ranges(firsts, self._first[rows])
        is_blocked = self._is_taken[atoms] | ~self._follows_on(atoms + 1)
        is_free = np.bincount(owners[is_blocked], minlength=len(rows)) == 0
        self._is_taken[atoms[is_free[owners]]] = True
        self._first[rows[is_free]] = firsts[is_free]
        self._is_grown[rows[is_free]] = True
        return rows[is_free]

    def _grow_right(self, rows: np.ndarray) -> np.ndarray:
        self._is_taken[self._last[rows]] = True
        self._last[rows] += 1
        self._is_grown[rows] = True
        return rows

    def _is_free_word(self, atoms: np.ndarray) -> np.ndarray:
        """Whether each is a word outside all mentions."""
        return (self._flags[atoms] & (LETTERED | UNSPACED) == LETTERED) & ~self._is_taken[atoms]

    def _follows_on(self, atoms: np.ndarray) -> np.ndarray:
        """Whether each is in the same sentence and line as the atom before it."""
        return self._flags[atoms] & (OPENS | BARRIER) == 0

    def _is(self, atoms: np.ndarray, strings: tuple[str, ...]) -> np.ndarray:
        return is_any_of(self._atoms.key.take(atoms, mode="clip"), strings) & (atoms >= 0)

    def _is_hyphen(self, atoms: np.ndarray) -> np.ndarray:
        is_tight = self._flags[atoms] & self._flags[atoms + 1] & JOINED > 0
        return is_tight & self._is(atoms, ("-",))

    def _is_capitalised(self, atoms: np.ndarray) -> np.ndarray:
        has_capital = self._atoms.capitals.take(atoms, mode="clip") == 1
        return has_capital & self._follows_on(atoms) & ~self._is(atoms, ("i",))

    def _is_among(self, atoms: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return has_hashes(keys, self._folded.key[atoms])

    def _is_unusual(self, atoms: np.ndarray) -> np.ndarray:
        """In a language without a list of words, no word is known to be unusual."""
        is_rare = self._words.zipf_of(self._atoms.key[atoms]) < ORDINARY_WORD
        return is_rare & bool(len(self._words.keys))
