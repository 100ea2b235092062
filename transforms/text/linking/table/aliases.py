"""The table of aliases: which entities a run of atoms may stand for, and on what conditions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .....schemas.arrow import knowledge_tables as tables
from ...kernels.arrays import numbers, pc, read_only
from ...kernels.jit import bare_kernel
from ...kernels.random import mix
from ..words.atoms import CASELESS, LETTERED, UNSPACED, WORD, AtomRanges, Atoms
from ..words.common_words import MAX_ZIPF, common_words

# The low bits of a row's rule say how the text must spell the alias.
ANY_CASE = 0  # Any case matches, though the alias's own counts for more.
SAME_CASE = 1  # Only its own case matches, but for the capital that opens a sentence.
MID_SENTENCE = 2  # As SAME_CASE, and not where any word would have these capitals.
NEVER = 3
RULE_MASK = 3  # the mask of those bits
FAMILIAR = 4  # The alias is a word that many longer names have.
ANCHOR = 8  # The row comes from the anchor text of links.
VARIANT = 16  # The row is derived from an alias, and gives way to any that has its key.
FORCED = 32  # The user has asked for the alias to be linked.
GENERAL = 64  # The entity is an encyclopedia's.
STRIPPED = 128  # The variant has lost the ending of a capitalised last word.

# These are the bits of the sieve, which is a filter on the keys of aliases and of their prefixes.
MAY_END = 1
MAY_CONTINUE = 2

MAX_ATOMS = 32
MAX_UNSPACED_ATOMS = 128  # for an alias whose atoms are single letters

# These are Zipf values. `the` has 7.7, `was` 6.8, `time` 6.3, `target` 4.9 and `insulin` 3.7.
ARTICLE = 7.5
PARTICLE = 6.5  # in a script without case, where a country's own name for itself is just below
FUNCTION_WORD = 5.5
EVERYDAY_WORD = 5.2
COMMON_WORD = 4.3
LISTED_WORD = 3.0

# An alias with no more characters than this must match in case.
SHORT = 4
SHORT_IN_CAPITALS = 6

_PUBLIC_ID = r"^((wd:)?Q[0-9]+|https?://([a-z-]+\.)?(wikidata|dbpedia)\.org/.*)$"


class AliasStyle(NamedTuple):
    """What is known of each alias from its entity's record alone, whatever the other entities."""

    is_name: np.ndarray
    is_general: np.ndarray  # In an encyclopedia, almost any word is some entity's alias by chance.
    capitals_matter: np.ndarray  # Its source would write a common noun without capitals.

    @classmethod
    def of(cls, entities: pa.Table, owners: np.ndarray, scope: str) -> "AliasStyle":
        """`owners` has each alias's entity. The entities' names come first, in order."""
        if scope == "auto":
            is_public = pc.match_substring_regex(entities["id"], _PUBLIC_ID)
            is_general = np.asarray(pc.or_(is_public, pc.not_equal(entities["page"], "")), bool)
        else:
            is_general = np.full(len(entities), scope == "general")
        is_title = np.asarray(pc.equal(entities["id"], entities["page"]), bool)
        capitals_matter = is_general & ~is_title  # A wiki gives each title a capital.
        is_name = np.arange(len(owners)) < len(entities)
        return cls(is_name, is_general[owners], capitals_matter[owners])

    def where(self, selection: np.ndarray) -> "AliasStyle":
        return AliasStyle(*(field[selection] for field in self))

    @classmethod
    def of_anchors(cls, count: int) -> "AliasStyle":
        return cls(
            is_name=np.ones(count, np.bool_),
            is_general=np.zeros(count, np.bool_),
            capitals_matter=np.zeros(count, np.bool_),
        )


class Aliases(NamedTuple):
    """The rows are sorted by key, and then by entity."""

    key: np.ndarray
    entity: np.ndarray
    spelling: np.ndarray
    weight: np.ndarray
    rule: np.ndarray
    barred: np.ndarray  # at an alias's first row, a bit for each form that is seldom linked
    sieve: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, sieve: pa.Table, barred: pa.Table) -> "Aliases":
        sources = (rows, barred, sieve)
        return cls(*(numbers(table, name) for table in sources for name in table.column_names))


class _AliasTraits(NamedTuple):
    rarest_zipf: np.ndarray
    words: np.ndarray
    characters: np.ndarray
    flags: np.ndarray  # the union of the atoms' flags
    has_capitals: np.ndarray
    is_all_capitals: np.ndarray


def zipf_of(atoms: Atoms, language: str) -> np.ndarray:
    """A mark counts as the commonest of words."""
    return np.where(atoms.flags & WORD, common_words(language).zipf_of(atoms.key), MAX_ZIPF)


def rules_of(atoms: Atoms, ranges: AtomRanges, zipf: np.ndarray, style: AliasStyle) -> np.ndarray:
    """The rule of each alias. The commoner its words are, the more exactly it must be spelled."""
    traits = _traits_of(atoms, ranges, zipf)
    rarest = traits.rarest_zipf
    is_one_word = traits.words == 1
    is_trusted = ~is_one_word | (style.is_name & ~style.is_general)

    is_common = rarest >= np.where(is_one_word, COMMON_WORD, EVERYDAY_WORD)
    is_short = traits.characters <= np.where(traits.is_all_capitals, SHORT_IN_CAPITALS, SHORT)
    is_proper = style.capitals_matter & traits.has_capitals
    is_proper &= is_one_word | (rarest >= LISTED_WORD)
    rules = np.where(is_common | is_short | is_proper, SAME_CASE, ANY_CASE)

    # Whether a longer name such as `İstanbul` is also an everyday word, the corpus shows.
    is_capitalised_word = traits.has_capitals & is_one_word
    rules[is_capitalised_word & (rarest >= FUNCTION_WORD) & (is_short | ~is_trusted)] = MID_SENTENCE

    first_zipf = np.append(np.where(atoms.flags & WORD, zipf, 0), 0)[ranges[0]]
    has_article = (first_zipf >= ARTICLE) & ~is_one_word
    rules[has_article & style.is_general & ~style.is_name] = NEVER  # such as `the North`
    rules[_is_too_common(traits, style, is_trusted) | _is_malformed(traits, ranges)] = NEVER

    # In an encyclopedia, a single word in lower case is linked only if it is an entity's name.
    is_cased_word = style.is_general & is_one_word & (traits.flags & CASELESS == 0)
    rules[is_cased_word & ~style.is_name & ~traits.has_capitals] = NEVER

    is_known_word = rarest >= np.where(style.is_general, LISTED_WORD, COMMON_WORD)
    rules[is_capitalised_word & is_known_word] |= FAMILIAR
    return rules.astype(np.uint8)


def _is_too_common(traits: _AliasTraits, style: AliasStyle, is_trusted: np.ndarray) -> np.ndarray:
    # In a script without case, an alias's lack of capitals says nothing.
    threshold = np.where(
        traits.flags & CASELESS,
        np.where(style.is_name, PARTICLE, FUNCTION_WORD),
        np.where(is_trusted, FUNCTION_WORD, COMMON_WORD),
    )
    return (traits.rarest_zipf >= threshold) & ~traits.has_capitals & (traits.flags & UNSPACED == 0)


def _is_malformed(traits: _AliasTraits, ranges: AtomRanges) -> np.ndarray:
    firsts, lasts = ranges
    max_atoms = np.where(traits.flags & UNSPACED, MAX_UNSPACED_ATOMS, MAX_ATOMS)
    return (traits.characters < 2) | (traits.flags & LETTERED == 0) | (lasts - firsts > max_atoms)


def _traits_of(atoms: Atoms, ranges: AtomRanges, zipf: np.ndarray) -> _AliasTraits:
    firsts, lasts = ranges
    traits = _AliasTraits(
        rarest_zipf=np.full(len(firsts), float(MAX_ZIPF)),
        words=np.zeros(len(firsts), np.int64),
        characters=np.zeros(len(firsts), np.int64),
        flags=np.zeros(len(firsts), np.int64),
        has_capitals=np.zeros(len(firsts), np.bool_),
        is_all_capitals=np.ones(len(firsts), np.bool_),
    )
    _measure(atoms.end - atoms.start, atoms.capitals, atoms.flags, zipf, firsts, lasts, traits)
    return traits._replace(is_all_capitals=traits.is_all_capitals & traits.has_capitals)


@bare_kernel
def _measure(
    sizes: np.ndarray,
    capitals: np.ndarray,
    flags: np.ndarray,
    zipf: np.ndarray,
    firsts: np.ndarray,
    lasts: np.ndarray,
    out: _AliasTraits,
) -> None:
    for alias in range(len(firsts)):
        for at in range(firsts[alias], lasts[alias]):
            out.rarest_zipf[alias] = min(out.rarest_zipf[alias], zipf[at])
            out.words[alias] += flags[at] & WORD
            out.characters[alias] += sizes[at]
            out.flags[alias] |= flags[at]
            out.has_capitals[alias] |= capitals[at] > 0
            if flags[at] & LETTERED and sizes[at] > 1:
                out.is_all_capitals[alias] &= capitals[at] > 1


class RangeHashes(NamedTuple):
    keys: np.ndarray
    spellings: np.ndarray
    lowered_spellings: np.ndarray  # as if the first letter were no capital
    prefix_keys: np.ndarray  # the keys of all proper prefixes of all ranges


def hash_ranges(atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray) -> RangeHashes:
    hashes = RangeHashes(
        keys=np.empty(len(firsts), np.uint64),
        spellings=np.empty(len(firsts), np.uint32),
        lowered_spellings=np.empty(len(firsts), np.uint32),
        prefix_keys=np.empty(np.maximum(lasts - firsts - 1, 0).sum(), np.uint64),
    )
    _hash_ranges(atoms.key, atoms.spelling, read_only(firsts), read_only(lasts), hashes)
    return hashes


@bare_kernel
def _hash_ranges(
    keys: np.ndarray, spellings: np.ndarray, firsts: np.ndarray, lasts: np.ndarray, out: RangeHashes
) -> None:
    prefixes = 0
    for index in range(len(firsts)):
        first, last = firsts[index], lasts[index]
        key = later_spellings = np.uint64(0)
        for at in range(first, last):
            if at > first:
                out.prefix_keys[prefixes] = key
                prefixes += 1
                later_spellings = mix(later_spellings, spellings[at])
            key = mix(key, keys[at])
        first_spelling = spellings[first] if last > first else 0
        out.keys[index] = key
        out.spellings[index] = mix(later_spellings, first_spelling)
        out.lowered_spellings[index] = mix(later_spellings, first_spelling >> 1 << 1)


def alias_rows(
    atoms: Atoms, ranges: AtomRanges, entities: np.ndarray, weights: np.ndarray, rules: np.ndarray
) -> tuple[pa.Table, np.ndarray]:
    """Returns the rows of the aliases that may be linked, and the keys of their prefixes."""
    kept = rules & RULE_MASK != NEVER
    firsts, lasts = ranges[0][kept], ranges[1][kept]
    hashes = hash_ranges(atoms, firsts, lasts)
    bins = np.where(lasts - firsts == 1, atoms.bin[firsts], 0)
    columns = [hashes.keys, entities[kept], hashes.spellings, weights[kept], rules[kept], bins]
    rows = pa.table(columns, tables.ALIAS_ROWS.names).cast(tables.ALIAS_ROWS)
    return rows, hashes.prefix_keys


def index_rows(
    rows: pa.Table, degrees: np.ndarray, is_mostly_lower: np.ndarray, exact_case: bool
) -> list[np.ndarray]:
    """Sorts alias rows into the columns of `ALIASES`. Rows that differ only in weight become one.

    `is_mostly_lower` says of each bin whether the corpus mostly writes it without a capital.
    """
    order = _sort_order(*(numbers(rows, name) for name in ("key", "entity", "spelling")))
    order = order[
        ~_are_needless_variants(numbers(rows, "key")[order], numbers(rows, "rule")[order])
    ]
    keys, entities, spellings, weights, rules, bins = (
        numbers(rows, name)[order] for name in tables.ALIAS_ROWS.names
    )
    # An entity with many triples is likelier to be meant. Links bring their own counts.
    is_from_base = (rules & ANCHOR == 0) & (entities >= 0)
    weights[is_from_base] *= np.sqrt(1 + degrees, dtype=np.float32)[entities[is_from_base]]
    if exact_case:
        rules[rules & (RULE_MASK | FORCED) == ANY_CASE] += SAME_CASE - ANY_CASE
    is_everyday_word = (rules & FAMILIAR > 0) & is_mostly_lower[bins]
    rules[(rules & RULE_MASK == SAME_CASE) & is_everyday_word] += MID_SENTENCE - SAME_CASE

    is_first = np.zeros(len(keys), np.bool_)
    is_first[:1] = True
    for values in (keys, entities, spellings, rules):
        is_first[1:] |= values[1:] != values[:-1]
    if len(keys):
        weights = np.add.reduceat(weights, np.flatnonzero(is_first))
    return [keys[is_first], entities[is_first], spellings[is_first], weights, rules[is_first]]


def _are_needless_variants(keys: np.ndarray, rules: np.ndarray) -> np.ndarray:
    """Flags the variants whose sorted key is also that of an alias as it is written."""
    runs = np.cumsum(np.diff(keys, prepend=keys[:1]) != 0)
    is_variant = rules & VARIANT > 0
    is_written = np.zeros(len(keys), np.bool_)
    is_written[runs[~is_variant]] = True
    return is_variant & is_written[runs]


def _sort_order(keys: np.ndarray, entities: np.ndarray, spellings: np.ndarray) -> np.ndarray:
    """Few keys repeat, and only those need a sort by all three columns."""
    order = np.argsort(keys, kind="stable")
    equals_next = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.append(equals_next, False) | np.append(False, equals_next))
    rows = order[tied]
    order[tied] = rows[np.lexsort((spellings[rows], entities[rows], keys[rows]))]
    return order


def sieve_of(keys: np.ndarray, prefix_keys: Sequence[np.ndarray]) -> np.ndarray:
    """Most words of a text start no alias, and one look at the sieve says so."""
    count = len(keys) + sum(map(len, prefix_keys))
    sieve = np.zeros(1 << max(12, (4 * count).bit_length()), np.uint8)
    index_mask = np.uint64(len(sieve) - 1)
    sieve[keys & index_mask] = MAY_END
    for block in prefix_keys:
        sieve[block & index_mask] |= MAY_CONTINUE
    return sieve


def ambiguous_entities(keys: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """The entities that share an alias with another, or with links that lead to no entity."""
    clashes = np.flatnonzero((keys[1:] == keys[:-1]) & (entities[1:] != entities[:-1]))
    involved = np.union1d(entities[clashes], entities[clashes + 1])
    return involved[involved >= 0]
