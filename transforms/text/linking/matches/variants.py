"""Other ways of writing an alias: the rows that are listed for them, and the matches they give."""

import numpy as np
import pyarrow as pa

from ...kernels.arrays import pc
from ..table.aliases import (
    ANY_CASE,
    COMMON_WORD,
    GENERAL,
    LISTED_WORD,
    RULE_MASK,
    STRIPPED,
    Aliases,
)
from ..words.atoms import ENDS_IN_S, FOLDED, OPENS, Atoms
from ..words.common_words import common_words
from ..words.folding import is_english
from .matching import Matches, find_aliases

_TWO_PARTS = r"^([^,]+), ([^,]+)$"
_THREE_PARTS = r"^([^,]+), ([^,]+), ([^,]+)$"

# Each entry is a pattern of the aliases that are respelled, and its replacements.
Respellings = tuple[tuple[str, tuple[str, ...]], ...]
REARRANGEMENTS = (
    (_TWO_PARTS, (r"\2 \1", r"\1 \2")),  # Bolt, Hexagonal
    (_THREE_PARTS, (r"\3 \2 \1", r"\2 \3 \1", r"\2 \1 \3", r"\1 \2 \3")),
    (r"(\pL)-(\pL|\pN)", (r"\1\2",)),  # Wi-Fi
    (r"(\pL)(\pN)", (r"\1 \2",)),  # IL2, which then also matches IL-2
)
# English makes adjectives of the names of places.
_NAME = r"^(\p{Lu}\p{Ll}{2,}"
ADJECTIVES = (
    (_NAME + r")[ao]$", (r"\1an",)),  # America, Mexico
    (_NAME + r")es?$", (r"\1ean",)),  # Europe, Andes
    (_NAME + r"[^aeiouy])[ay]?$", (r"\1ian",)),  # Italy, Canada, Ecuador
    (_NAME + r"[lmnq])a?$", (r"\1ese", r"\1i")),  # Japan, Iraq
)


def respell(
    aliases: pa.Array, respellings: Respellings, is_open: np.ndarray
) -> tuple[np.ndarray, pa.Array]:
    """Returns the respellings of the aliases that `is_open` flags, after their sources' indices."""
    sources = []
    respelled = []
    open_indices = np.flatnonzero(is_open)
    aliases = aliases.take(open_indices)
    for pattern, replacements in respellings:
        indices = np.flatnonzero(np.asarray(pc.match_substring_regex(aliases, pattern), bool))
        matching = aliases.take(indices)
        for replacement in replacements:
            sources.append(open_indices[indices])
            respelled.append(pc.replace_substring_regex(matching, pattern, replacement))
    return np.concatenate(sources), pa.concat_arrays(respelled)


def find_variants(
    atoms: Atoms,
    folded: Atoms,
    exact: Matches,
    aliases: Aliases,
    language: str,
    any_capitals: bool,
) -> Matches:
    """The matches among `folded` atoms that are new, or longer than the `exact` ones within them.

    The ranges of the result count the folded atoms.
    """
    found = find_aliases(folded, aliases, np.zeros(0, np.uint64), any_capitals, FOLDED)
    starts, ends = found.offsets(folded)
    exact_starts, exact_ends = exact.offsets(atoms)
    # The exact matches that overlap each one are those from `first` to `last`.
    first = np.searchsorted(exact_ends, starts, "right")
    last = np.searchsorted(exact_starts, ends) - 1
    first_start = np.append(exact_starts, 0)[first]
    first_end = np.append(exact_ends, 0)[first]
    last_end = np.append(exact_ends, 0)[last]
    is_same = (first_start == starts) & (first_end == ends)
    is_longer = (first_start >= starts) & (last_end <= ends) & ~is_same
    found = found.where((last < first) | is_longer)

    _, lasts = atoms.within(*found.offsets(folded))
    return found.where(~_end_in_other_words(atoms, lasts - 1, found, language))


def without_bare_stems(atoms: Atoms, exact: Matches, language: str) -> Matches:
    """`Philip` is no variant of `Philips`, since it is a capitalised word in its own right."""
    suspects = np.flatnonzero(exact.rule & STRIPPED)
    words = exact.last[suspects] - 1
    is_listed = common_words(language).zipf_of(atoms.key[words]) >= LISTED_WORD
    is_kept = np.ones(len(exact.rule), np.bool_)
    is_kept[suspects[is_listed & (atoms.capitals[words] & 1 > 0)]] = False
    return exact.where(is_kept)


def with_variants(
    atoms: Atoms, folded: Atoms, exact: Matches, variants: Matches
) -> tuple[Matches, np.ndarray]:
    """All matches in order, as ranges of `atoms`, and which of them are variants."""
    firsts, lasts = atoms.within(*variants.offsets(folded))
    variants = variants._replace(first=firsts, last=lasts)
    next_variant = np.searchsorted(lasts, exact.first, "right")
    exact = exact.where(np.append(firsts, len(atoms.key))[next_variant] >= exact.last)
    matches = Matches(*map(np.append, exact, variants))
    order = np.argsort(matches.first)
    return matches.where(order), order >= len(exact.first)


def _end_in_other_words(
    atoms: Atoms, words: np.ndarray, found: Matches, language: str
) -> np.ndarray:
    """Whether each match's last word is too well known in its own right to pass for a variant."""
    zipf = common_words(language).zipf_of(atoms.key[words])
    is_one_word = found.last - found.first == 1
    has_capital = atoms.capitals[words] == 1
    is_proper = has_capital & (atoms.flags[words] & OPENS == 0)
    if not is_english(language):  # A stemmer also joins some unrelated words.
        return is_one_word & ~is_proper & (zipf >= COMMON_WORD)
    # `Roberts` is no plural of `Robert`, nor an opening `Targets` one of the company `Target`.
    needs_case = found.rule & RULE_MASK != ANY_CASE
    is_plural_name = (is_proper | (has_capital & needs_case)) & (atoms.flags[words] & ENDS_IN_S > 0)
    is_plural_name &= is_one_word | (found.rule & STRIPPED == 0)
    # In an encyclopedia, a known word is too often some name's variant by chance.
    is_general_word = is_one_word & (found.rule & GENERAL > 0)
    return (zipf >= LISTED_WORD) & (is_plural_name | is_general_word)
