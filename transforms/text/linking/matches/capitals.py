"""Judges what the capital letters of a possible mention say about it."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import bare_kernel, helper
from ..table.aliases import ANY_CASE, MID_SENTENCE, RULE_MASK, SHORT
from ..words.atoms import LETTERED, OPENS, WORD, Atoms

OTHER_CASE_WEIGHT = 0.1  # for an alias that is not spelled as the table has it


class WrittenForm(NamedTuple):
    """How the text writes a run of atoms."""

    spelling: np.uint32
    lowered_spelling: np.uint32  # as if the first letter were no capital
    opens_sentence: bool
    has_forced_capitals: bool
    in_capitals: bool


@helper
def case_weight(rule: int, spelling: int, form: WrittenForm) -> float:
    """The factor for an alias row's weight where the text has this form. 0 means no match."""
    may_be_everyday_word = rule & RULE_MASK == MID_SENTENCE and form.has_forced_capitals
    if spelling == form.spelling:
        return 0.0 if may_be_everyday_word else 1.0
    if form.opens_sentence and spelling == form.lowered_spelling:
        return 1.0
    if rule & RULE_MASK == ANY_CASE or (form.in_capitals and not may_be_everyday_word):
        return OTHER_CASE_WEIGHT
    return 0.0


@helper
def has_forced_capitals(capitals: np.ndarray, flags: np.ndarray, at: int) -> bool:
    """Whether any word would have these capitals here: at an opening, or in a line of them."""
    if capitals[at] == 1:
        return flags[at] & OPENS > 0
    if at > 0 and not flags[at] & OPENS and capitals[at - 1] & 3 == 3:
        return True
    return at + 1 < len(flags) and not flags[at + 1] & OPENS and capitals[at + 1] > 2


@helper
def is_in_capitals(atoms: Atoms, first: int, end: int) -> bool:
    """Whether a run is written as in a heading. A short word in capitals may be an acronym."""
    letters = 0
    for at in range(first, end):
        size = atoms.end[at] - atoms.start[at]
        if atoms.flags[at] & LETTERED:
            first_two_letters = 3 if size > 1 else 1
            if atoms.capitals[at] & 3 != first_two_letters:
                return False
            letters += size
    return letters > SHORT


def are_in_capitals(atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    in_capitals = np.zeros(len(firsts), np.bool_)
    _flag_in_capitals(atoms, firsts, lasts, in_capitals)
    return in_capitals


@bare_kernel
def _flag_in_capitals(atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(firsts)):
        out[index] = is_in_capitals(atoms, firsts[index], lasts[index])


def are_in_longer_names(
    atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray, is_familiar: np.ndarray
) -> np.ndarray:
    """Whether each match is a familiar word in a longer run of capitals, as in `Denzel Washington`.

    A neighbour that is an unmistakable alias is a name of its own, and does not count.
    """
    is_mid_sentence_word = atoms.flags & (WORD | OPENS) == WORD
    is_capitalised = np.append(is_mid_sentence_word & (atoms.capitals & 1 > 0), False)
    is_other_name = np.zeros_like(is_capitalised)
    is_other_name[firsts[~is_familiar]] = True
    is_other_name[lasts[~is_familiar] - 1] = True
    extends_name = is_capitalised & ~is_other_name
    extends_left = extends_name[firsts - 1] & is_capitalised[firsts]
    return is_familiar & (extends_left | extends_name[lasts])
