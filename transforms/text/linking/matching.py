"""Finds the longest aliases in a text, and the entities that each may stand for."""

from typing import NamedTuple

import numpy as np

from ....schemas.knowledge import Linking
from ..arrays import Ragged, offsets_of
from ..jit import inlined, kernel
from ..random import mix
from .aliases import (
    AMID,
    FAMILIAR,
    FREE,
    LONGEST_ALIAS,
    MAY_END,
    MAY_GO_ON,
    RULE,
    Aliases,
    spell_ranges,
)
from .atoms import BARRIER, INNER, OPENS, WORD, Atoms

# How the text writes an alias. Whether it is usually linked is counted for each form apart.
LOWER, CAPITAL, OPENING = FORMS = range(3)
OTHER_CASE = 0.1  # what a FREE alias counts for when it is not spelled as the table has it


class Candidates(NamedTuple):
    """The likeliest first. What the priors leave of 1 is the chance of none of them."""

    entities: Ragged
    priors: np.ndarray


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
) -> Candidates:
    """An entity that is `known` to be meant is always among them."""
    keys, *spellings, _ = spell_ranges(atoms, *ranges)
    rows = np.stack(_rows_of(aliases.key, keys))
    room = np.minimum(rows[1] - rows[0], how.candidates).sum() + len(keys)
    entities, priors = np.empty(room, np.int32), np.empty(room, np.float32)
    limits = how.candidates, how.min_prior
    sizes = _gather(atoms, aliases, ranges[0], rows, *spellings, known, *limits, entities, priors)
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
def _share(rule: int, own: int, exact: int, lowered: int, opens: bool, is_bare: bool) -> float:
    """What a row's weight counts for in this spelling."""
    if own == exact:
        return 0.0 if rule & RULE == AMID and is_bare else 1.0
    if opens and own == lowered:
        return 1.0
    return OTHER_CASE if rule & RULE == FREE else 0.0


@kernel
def find_aliases(atoms: Atoms, aliases: Aliases, linked: np.ndarray) -> np.ndarray:
    """[field, match]: the first atom, the end, the alias's first row, and whether it is FAMILIAR.

    An alias that is seldom linked counts only in the texts that link it, whose keys are `linked`.
    """
    keys, _, spellings, _, rules, barred, sieve = aliases
    parts, capitals, flags = atoms.key, atoms.capitals, atoms.flags
    found, count, mask = np.empty((len(flags), 4), np.int64), 0, np.uint64(len(sieve) - 1)
    for text in range(len(atoms.offsets) - 1):
        at, last = atoms.offsets[text], atoms.offsets[text + 1]
        while at < last:
            key, rest, end, best = np.uint64(0), np.uint64(0), at, at
            while not flags[at] & INNER and end < min(last, at + LONGEST_ALIAS):
                if end > at:
                    if flags[end] & BARRIER:
                        break
                    rest = mix(rest, capitals[end])
                key, end = mix(key, parts[end]), end + 1
                bits = sieve[key & mask]
                if bits & MAY_END and (end == last or not flags[end] & INNER):
                    row = first = _first_row(keys, key)
                    opens, is_bare = flags[at] & OPENS > 0, _proves_nothing(capitals, flags, at)
                    exact = np.uint32(mix(rest, capitals[at]))
                    lowered = np.uint32(mix(rest, capitals[at] >> 1 << 1))
                    while row < len(keys) and keys[row] == key:
                        if _share(rules[row], spellings[row], exact, lowered, opens, is_bare):
                            form, own = (capitals[at] & 1) * (1 + opens), key + np.uint64(text)
                            place = _first_row(linked, own) if barred[first] >> form & 1 else -1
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
    firsts: np.ndarray,
    rows: np.ndarray,
    exact: np.ndarray,
    lowered: np.ndarray,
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
            opens, is_bare = flags[at] & OPENS > 0, _proves_nothing(capitals, flags, at)
            own, rule = spellings[row], rules[row]
            weight += weights[row] * _share(
                rule, own, exact[number], lowered[number], opens, is_bare
            )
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
