"""Finds the longest aliases in a text, and the entities that each may stand for."""

from typing import NamedTuple

import numpy as np

from ....schemas.config.knowledge import Linking
from ..kernels.arrays import Ragged, offsets_of
from ..kernels.jit import inlined, kernel
from ..kernels.random import mix
from .aliases import (
    AMID,
    FAMILIAR,
    FREE,
    LONGEST_ALIAS,
    MAY_END,
    MAY_GO_ON,
    MOST_WORDS,
    RULE,
    SHORT,
    Aliases,
    spell_ranges,
)
from .atoms import BARRIER, INNER, LETTERED, OPENS, SOUTHEAST_ASIAN, WORD, Atoms

# How the text writes an alias. Whether it is usually linked is counted for each form apart.
LOWER, CAPITAL, OPENING = FORMS = range(3)
OTHER_CASE = 0.1  # what a FREE alias counts for when it is not spelled as the table has it
# ICU takes a name that it does not know apart, and often joins a piece to the next word. So a name
# that it has divided needs no edge of its own, if it has this many letters.
DISTINCTIVE_LETTERS = 4


class Candidates(NamedTuple):
    """The likeliest first. What the priors leave of 1 is the chance of none of them."""

    entities: Ragged
    priors: np.ndarray


class _Form(NamedTuple):
    """How the text writes a run of atoms."""

    spelling: np.uint32
    lowered: np.uint32  # the same, without a first capital
    opens: bool
    is_bare: bool  # any word would have its capitals here
    in_capitals: bool


def forms_of(atoms: Atoms, firsts: np.ndarray) -> np.ndarray:
    return np.where(atoms.capitals[firsts] & 1, CAPITAL + (atoms.flags[firsts] & OPENS > 0), LOWER)


def linked_keys(texts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """One number for an alias in a text."""
    return keys + texts.astype(np.uint64)


def candidates_of(
    atoms: Atoms,
    aliases: Aliases,
    ranges: tuple[np.ndarray, np.ndarray],
    known: np.ndarray,
    how: Linking,
    any_capitals: bool,
) -> Candidates:
    """An entity that is `known` to be meant is always among them."""
    keys, *spellings, _ = spell_ranges(atoms, *ranges)
    rows = np.stack(_rows_of(aliases.key, keys))
    room = np.minimum(rows[1] - rows[0], how.candidates).sum() + len(keys)
    entities, priors = np.empty(room, np.int32), np.empty(room, np.float32)
    limits = how.candidates, how.min_prior
    forms = ranges[0], *spellings, are_in_capitals(atoms, *ranges) & any_capitals
    sizes = _gather(atoms, aliases, rows, *forms, known, *limits, entities, priors)
    offsets = offsets_of(sizes)
    return Candidates(Ragged(offsets, entities[: offsets[-1]]), priors[: offsets[-1]])


@inlined
def _first_row(keys: np.ndarray, key: np.uint64) -> int:
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) >> 1
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _rows_of(keys: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.empty((2, len(wanted)), np.int64)
    for number, key in enumerate(wanted):
        rows[0, number] = end = _first_row(keys, key)
        while end < len(keys) and keys[end] == key:
            end += 1
        rows[1, number] = end
    return rows[0], rows[1]


@inlined
def _proves_nothing(capitals: np.ndarray, flags: np.ndarray, at: int) -> bool:
    """Whether any word would have these capitals here: at an opening, or in a line of them."""
    if capitals[at] == 1:
        return flags[at] & OPENS > 0
    before = at > 0 and not flags[at] & OPENS and capitals[at - 1] & 3 == 3
    return before or (at + 1 < len(flags) and not flags[at + 1] & OPENS and capitals[at + 1] > 2)


@inlined
def _is_in_capitals(atoms: Atoms, first: int, end: int) -> bool:
    """As a heading would write any name. A short word in capitals may be an acronym."""
    letters = 0
    for at in range(first, end):
        size = atoms.end[at] - atoms.start[at]
        if atoms.flags[at] & LETTERED:
            if atoms.capitals[at] & 3 != (3 if size > 1 else 1):
                return False
            letters += size
    return letters > SHORT


@kernel
def are_in_capitals(atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    found = np.zeros(len(firsts), np.bool_)
    for number in range(len(firsts)):
        found[number] = _is_in_capitals(atoms, firsts[number], lasts[number])
    return found


@inlined
def _share(rule: int, spelling: int, form: _Form) -> float:
    """What a row's weight counts for in this form."""
    is_everyday = rule & RULE == AMID and form.is_bare
    if spelling == form.spelling:
        return 0.0 if is_everyday else 1.0
    if form.opens and spelling == form.lowered:
        return 1.0
    return OTHER_CASE if rule & RULE == FREE or (form.in_capitals and not is_everyday) else 0.0


@inlined
def _has_edges(flags: np.ndarray, first: int, end: int, last: int) -> bool:
    """Whether these atoms are whole words, or an unknown name among Thai letters or the like."""
    edge_flags = flags[first], flags[end] if end < last else np.uint16(0)
    if not (edge_flags[0] | edge_flags[1]) & INNER:
        return True
    for edge in edge_flags:
        if edge & INNER and not edge & SOUTHEAST_ASIAN:
            return False
    is_divided = False
    for at in range(first + 1, end):
        is_divided |= not flags[at] & INNER
    return is_divided and end - first >= DISTINCTIVE_LETTERS


@kernel
def find_aliases(
    atoms: Atoms, aliases: Aliases, linked: np.ndarray, any_capitals: bool
) -> np.ndarray:
    """[field, match]: the first atom, the end, the alias's first row, and whether it is FAMILIAR.

    An alias that is seldom linked counts only in the texts that link it, whose keys are `linked`.
    With `any_capitals`, one that keeps its case may also be written all in capitals.
    """
    keys, _, spellings, _, rules, barred, sieve = aliases
    parts, capitals, spelling, flags = atoms.key, atoms.capitals, atoms.spelling, atoms.flags
    found, count, mask = np.empty((len(flags), 4), np.int64), 0, np.uint64(len(sieve) - 1)
    for text in range(len(atoms.offsets) - 1):
        at, last = atoms.offsets[text], atoms.offsets[text + 1]
        while at < last:
            key, rest, end, best = np.uint64(0), np.uint64(0), at, at
            may_start = flags[at] & (INNER | SOUTHEAST_ASIAN) != INNER
            while may_start and end < min(last, at + LONGEST_ALIAS):
                if end > at:
                    if flags[end] & BARRIER:
                        break
                    rest = mix(rest, spelling[end])
                key, end = mix(key, parts[end]), end + 1
                bits = sieve[key & mask]
                row = first = _first_row(keys, key) if bits & MAY_END else len(keys)
                if row < len(keys) and keys[row] == key and _has_edges(flags, at, end, last):
                    form = _Form(
                        np.uint32(mix(rest, spelling[at])),
                        np.uint32(mix(rest, spelling[at] >> 1 << 1)),
                        bool(flags[at] & OPENS),
                        _proves_nothing(capitals, flags, at),
                        any_capitals and _is_in_capitals(atoms, at, end),
                    )
                    while row < len(keys) and keys[row] == key:
                        if _share(rules[row], spellings[row], form):
                            bit, own = (capitals[at] & 1) * (1 + form.opens), key + np.uint64(text)
                            place = _first_row(linked, own) if barred[first] >> bit & 1 else -1
                            if place < 0 or (place < len(linked) and linked[place] == own):
                                best, found[count, 2] = end, first
                                found[count, 3] = rules[row] & FAMILIAR > 0
                            break
                        row += 1
                if not bits & MAY_GO_ON:
                    break
            if best > at:
                found[count, 0], found[count, 1], count = at, best, count + 1
            at = max(best, at + 1)
    return found[:count].T.copy()


@kernel
def longest_aliases_with(
    atoms: Atoms, aliases: Aliases, places: np.ndarray, keys: np.ndarray, begins: np.ndarray
) -> np.ndarray:
    """In atoms, if that at each place had this key. It `begins` the alias, or else ends it."""
    longest, mask = np.zeros(len(places), np.int64), np.uint64(len(aliases.sieve) - 1)
    for number, place in enumerate(places):
        lowest = place if begins[number] else max(0, place + 1 - MOST_WORDS)
        highest = min(len(atoms.key), place + MOST_WORDS) if begins[number] else place + 1
        for first in range(lowest, place + 1):
            key = np.uint64(0)
            for at in range(first, highest):
                if at > first and atoms.flags[at] & BARRIER:
                    break
                key = mix(key, keys[number] if at == place else atoms.key[at])
                bits = aliases.sieve[key & mask]
                if at >= place and bits & MAY_END:
                    row = _first_row(aliases.key, key)
                    if row < len(aliases.key) and aliases.key[row] == key:
                        longest[number] = max(longest[number], at + 1 - first)
                if not bits & MAY_GO_ON:
                    break
    return longest


def runs_on(
    atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray, familiar: np.ndarray
) -> np.ndarray:
    """Whether each is a familiar word in a longer run of capitals, as in `Denzel Washington`.

    A neighbour that is an unmistakable alias is a name of its own.
    """
    goes_on = np.append((atoms.flags & (WORD | OPENS) == WORD) & (atoms.capitals & 1 > 0), False)
    is_named = np.zeros_like(goes_on)
    is_named[firsts[~familiar]] = is_named[lasts[~familiar] - 1] = True
    is_free = goes_on & ~is_named
    return familiar & ((is_free[firsts - 1] & goes_on[firsts]) | is_free[lasts])


@kernel
def _gather(
    atoms: Atoms,
    aliases: Aliases,
    rows: np.ndarray,
    firsts: np.ndarray,
    exact: np.ndarray,
    lowered: np.ndarray,
    in_capitals: np.ndarray,
    known: np.ndarray,
    most: int,
    least: float,
    entities: np.ndarray,
    priors: np.ndarray,
) -> np.ndarray:
    _, owners, spellings, weights, rules, _, _ = aliases
    capitals, flags, sizes, base = atoms.capitals, atoms.flags, np.zeros(len(firsts), np.int64), 0
    for number, at in enumerate(firsts):
        size, total, weight = 0, 0.0, 0.0
        for row in range(rows[0, number], rows[1, number]):
            opens, is_bare = bool(flags[at] & OPENS), _proves_nothing(capitals, flags, at)
            form = _Form(exact[number], lowered[number], opens, is_bare, in_capitals[number])
            weight += weights[row] * _share(rules[row], spellings[row], form)
            if row + 1 < rows[1, number] and owners[row + 1] == owners[row]:
                continue
            if weight and owners[row] >= 0 and (size < most or weight > priors[base + size - 1]):
                size = min(size + 1, most)
                place = base + size - 1
                while place > base and priors[place - 1] < np.float32(weight):
                    entities[place], priors[place] = entities[place - 1], priors[place - 1]
                    place -= 1
                entities[place], priors[place] = owners[row], weight
            total, weight = total + weight, 0.0
        while size > 1 and priors[base + size - 1] < least * total:
            size -= 1
        is_among = known[number] < 0
        for place in range(base, base + size):
            is_among |= entities[place] == known[number]
        if not is_among:
            size = min(size + 1, most)
            entities[base + size - 1] = known[number]
            priors[base + size - 1] = weight = min(1.0, priors[base + size - 2]) if size > 1 else 1
            total += weight
        for place in range(base, base + size):
            priors[place] /= total
        sizes[number], base = size, base + size
    return sizes
