"""Finds the longest aliases in a text."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import bare_kernel, helper, prefetch
from ...kernels.random import mix
from ...kernels.search import hash_lower_bound
from ..table.aliases import MAX_ATOMS, MAX_UNSPACED_ATOMS, MAY_CONTINUE, MAY_END, Aliases
from ..words.atoms import BARRIER, INNER, OPENS, SOUTHEAST_ASIAN, Atoms
from .capitals import WrittenForm, case_weight, has_forced_capitals, is_in_capitals

# An alias may start in lower case, with a capital, or with a capital that opens a sentence. Whether
# it is usually linked is counted separately for each of these forms.
LOWER, CAPITAL, OPENING = FORMS = range(3)
# ICU takes a name that it does not know apart, and often joins a piece to the next word. So a name
# that it has divided needs no word edge of its own, if it has this many letters.
DISTINCTIVE_LETTERS = 4
_PREFETCH_DISTANCE = 12  # atoms

_FIRST, _END, _ROW, _RULE = range(4)  # the fields of `Matches`, for the kernel


class Matches(NamedTuple):
    first: np.ndarray  # the first atom
    last: np.ndarray  # the atom after the last
    row: np.ndarray  # the alias's first row
    rule: np.ndarray  # that of the first row which allows the match

    def where(self, selection: np.ndarray) -> "Matches":
        return Matches(*(field[selection] for field in self))

    def offsets(self, atoms: Atoms) -> tuple[np.ndarray, np.ndarray]:
        """The characters at which they start and end."""
        return atoms.start[self.first], atoms.end[self.last - 1]


def forms_of(atoms: Atoms, firsts: np.ndarray) -> np.ndarray:
    capital_form = np.where(atoms.flags[firsts] & OPENS, OPENING, CAPITAL)
    return np.where(atoms.capitals[firsts] & 1, capital_form, LOWER)


def linked_keys(texts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Combines the index of a text and the key of an alias into one number."""
    return keys + texts.astype(np.uint64)


def find_aliases(
    atoms: Atoms, aliases: Aliases, linked: np.ndarray, any_capitals: bool, required_flag: int = 0
) -> Matches:
    """The longest match at each position that no earlier match covers.

    An alias that is seldom linked counts only in the texts that link it, whose `linked_keys` are
    `linked`. With `any_capitals`, a case-sensitive alias may also be written all in capitals.
    With a `required_flag`, some atom of each match has it.
    """
    matches = np.empty((len(atoms.flags), 4), np.int64)
    count = _find_aliases(atoms, aliases, linked, any_capitals, required_flag, matches)
    return Matches(*matches[:count].T.copy())


@helper
def _find_row(keys: np.ndarray, key: np.uint64) -> int:
    """The first index of this key, or -1."""
    row = hash_lower_bound(keys, key)
    return row if row < len(keys) and keys[row] == key else -1


@helper
def _has_word_edges(flags: np.ndarray, first: int, end: int, text_end: int) -> bool:
    """Whether these atoms are whole words, or an unknown name among Thai letters or the like."""
    start_flags = flags[first]
    end_flags = flags[end] if end < text_end else np.uint16(0)
    if not (start_flags | end_flags) & INNER:
        return True
    if _splits_han_word(start_flags) or _splits_han_word(end_flags):
        return False
    is_divided = False
    for at in range(first + 1, end):
        is_divided |= not flags[at] & INNER
    return is_divided and end - first >= DISTINCTIVE_LETTERS


@helper
def _splits_han_word(flags: int) -> bool:
    """Whether an atom lies inside a Chinese or Japanese word, whose segmenters are trusted."""
    return flags & (INNER | SOUTHEAST_ASIAN) == INNER


@helper
def _row_for_form(aliases: Aliases, first_row: int, form: WrittenForm) -> int:
    """The first of an alias's rows whose rule allows this form, or -1."""
    row = first_row
    while row < len(aliases.key) and aliases.key[row] == aliases.key[first_row]:
        if case_weight(aliases.rule[row], aliases.spelling[row], form):
            return row
        row += 1
    return -1


@bare_kernel
def _find_aliases(
    atoms: Atoms,
    aliases: Aliases,
    linked: np.ndarray,
    any_capitals: bool,
    required_flag: int,
    matches: np.ndarray,
) -> int:
    capitals = atoms.capitals
    spellings = atoms.spelling
    flags = atoms.flags
    sieve_mask = np.uint64(len(aliases.sieve) - 1)
    count = 0
    for text in range(len(atoms.offsets) - 1):
        first, text_end = atoms.offsets[text], atoms.offsets[text + 1]
        while first < text_end:
            if first + _PREFETCH_DISTANCE + 1 < text_end:  # A large sieve is not in the cache.
                key = mix(np.uint64(0), atoms.key[first + _PREFETCH_DISTANCE])
                prefetch(aliases.sieve, key & sieve_mask)
                key = mix(key, atoms.key[first + _PREFETCH_DISTANCE + 1])
                prefetch(aliases.sieve, key & sieve_mask)
            key = later_spellings = np.uint64(0)
            end = best_end = first
            missing_flag = required_flag
            may_continue = not _splits_han_word(flags[first])
            while may_continue and end < min(text_end, first + MAX_UNSPACED_ATOMS):
                if end > first:
                    if flags[end] & BARRIER:
                        break
                    later_spellings = mix(later_spellings, spellings[end])
                key = mix(key, atoms.key[end])
                missing_flag &= ~np.int64(flags[end])
                end += 1
                sieve_bits = aliases.sieve[key & sieve_mask]
                may_continue = sieve_bits & MAY_CONTINUE > 0
                if missing_flag or not sieve_bits & MAY_END:
                    continue
                first_row = _find_row(aliases.key, key)
                if first_row < 0 or not _has_word_edges(flags, first, end, text_end):
                    continue

                form = WrittenForm(
                    np.uint32(mix(later_spellings, spellings[first])),
                    np.uint32(mix(later_spellings, spellings[first] >> 1 << 1)),
                    bool(flags[first] & OPENS),
                    has_forced_capitals(capitals, flags, first),
                    any_capitals and is_in_capitals(atoms, first, end),
                )
                row = _row_for_form(aliases, first_row, form)
                if row < 0:
                    continue
                form_bit = LOWER
                if capitals[first] & 1:
                    form_bit = OPENING if form.opens_sentence else CAPITAL
                is_barred = aliases.barred[first_row] >> form_bit & 1
                if is_barred and _find_row(linked, key + np.uint64(text)) < 0:
                    continue
                best_end = end
                matches[count, _ROW] = first_row
                matches[count, _RULE] = aliases.rule[row]

            if best_end > first:
                matches[count, _FIRST] = first
                matches[count, _END] = best_end
                count += 1
            first = max(best_end, first + 1)
    return count


def longest_aliases_with(
    atoms: Atoms, aliases: Aliases, positions: np.ndarray, keys: np.ndarray, begins: np.ndarray
) -> np.ndarray:
    """The length in atoms of the longest alias if the atom at each position had another key.

    That atom must be the alias's first where `begins` is set, and otherwise its last.
    """
    lengths = np.zeros(len(positions), np.int64)
    _match_replaced(
        atoms.key, atoms.flags, aliases.key, aliases.sieve, positions, keys, begins, lengths
    )
    return lengths


@bare_kernel
def _match_replaced(
    atom_keys: np.ndarray,
    flags: np.ndarray,
    alias_keys: np.ndarray,
    sieve: np.ndarray,
    positions: np.ndarray,
    new_keys: np.ndarray,
    begins: np.ndarray,
    lengths: np.ndarray,
) -> None:
    sieve_mask = np.uint64(len(sieve) - 1)
    for index in range(len(positions)):
        position = positions[index]
        if begins[index]:
            min_first = position
            max_end = min(len(atom_keys), position + MAX_ATOMS)
        else:
            min_first = max(0, position + 1 - MAX_ATOMS)
            max_end = position + 1
        for first in range(min_first, position + 1):
            key = np.uint64(0)
            for at in range(first, max_end):
                if at > first and flags[at] & BARRIER:
                    break
                key = mix(key, new_keys[index] if at == position else atom_keys[at])
                sieve_bits = sieve[key & sieve_mask]
                if at >= position and sieve_bits & MAY_END and _find_row(alias_keys, key) >= 0:
                    lengths[index] = max(lengths[index], at + 1 - first)
                if not sieve_bits & MAY_CONTINUE:
                    break
