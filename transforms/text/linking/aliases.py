"""The table of aliases: which entities a run of atoms may stand for, and on what terms."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow import knowledge_tables as tables
from ..kernels.arrays import numbers, pc
from ..kernels.jit import kernel
from ..kernels.random import mix
from .atoms import CASELESS, LETTERED, UNSPACED, WORD, Atoms
from .common_words import common_words

# A row's rule says how the text must spell the alias.
FREE = 0  # in any case, though its own counts for more
CASED = 1  # in its own, but for the capital that opens a sentence
AMID = 2  # nor where any word would have its capitals
NEVER = 3
RULE = 3
FAMILIAR = 4  # a word that many longer names have
ANCHOR = 8  # the row comes from links

MAY_END, MAY_GO_ON = 1, 2  # the sieve's bits
MOST_WORDS, LONGEST_ALIAS = 32, 128  # atoms, and those of an alias whose atoms are single letters

# Zipf values: `the` has 7.7, `was` 6.8, `time` 6.3, `target` 4.9, `apple` 4.8 and `insulin` 3.7.
ARTICLE, FUNCTION_WORD, EVERYDAY_WORD, COMMON_WORD, LISTED_WORD = 7.5, 5.5, 5.2, 4.3, 3.0
PARTICLE = 6.5  # in a script without case. A country's name in its own language is just below
SHORT, SHORT_IN_CAPITALS = 4, 6  # characters

_PUBLIC_ID = r"^((wd:)?Q[0-9]+|https?://([a-z-]+\.)?(wikidata|dbpedia)\.org/.*)$"


class Style(NamedTuple):
    """For each alias, what its entity's own row says. No other entity has any part in it."""

    is_name: np.ndarray
    is_general: np.ndarray  # in an encyclopedia, almost any word is some entity's alias by chance
    capitals_matter: np.ndarray  # its source would write a common noun without any

    @classmethod
    def of(cls, entities: pa.Table, owners: np.ndarray, scope: str) -> "Style":
        """The aliases are the names of these entities, and then their others."""
        is_general = np.full(len(entities), scope == "general")
        if scope == "auto":
            is_public = pc.match_substring_regex(entities["id"], _PUBLIC_ID)
            is_general = np.asarray(pc.or_(is_public, pc.not_equal(entities["page"], "")), bool)
        is_title = np.asarray(pc.equal(entities["id"], entities["page"]), bool)
        capitals_matter = is_general & ~is_title  # a wiki gives each title a capital
        is_name = np.arange(len(owners)) < len(entities)
        return cls(is_name, is_general[owners], capitals_matter[owners])

    @classmethod
    def of_anchors(cls, count: int) -> "Style":
        return cls(np.ones(count, np.bool_), np.zeros(count, np.bool_), np.zeros(count, np.bool_))


class Aliases(NamedTuple):
    key: np.ndarray
    entity: np.ndarray
    spelling: np.ndarray
    weight: np.ndarray
    rule: np.ndarray
    barred: np.ndarray  # at an alias's first row, a bit for each form that is seldom linked
    sieve: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table, sieve: pa.Table, barred: pa.Table) -> "Aliases":
        return cls(*(numbers(t, name) for t in (rows, barred, sieve) for name in t.column_names))


def rules_of(
    atoms: Atoms, ranges: tuple[np.ndarray, np.ndarray], language: str, style: Style
) -> np.ndarray:
    is_name, is_general, capitals_matter = style
    zipf = np.where(atoms.flags & WORD, common_words(language).zipf_of(atoms.key), 9)
    rarest, words, size, flags, has_capitals, is_loud = _measure(atoms, *ranges, zipf)
    is_one = words == 1
    is_common = rarest >= np.where(is_one, COMMON_WORD, EVERYDAY_WORD)
    is_short = size <= np.where(is_loud, SHORT_IN_CAPITALS, SHORT)
    is_proper = capitals_matter & has_capitals & (rarest >= LISTED_WORD)
    rules = np.where(is_common | is_short | is_proper, CASED, FREE)
    is_trusted = ~is_one | (is_name & ~is_general)
    # Whether a longer name such as `İstanbul` is also an everyday word, the corpus shows.
    rules[has_capitals & (rarest >= FUNCTION_WORD) & is_one & (is_short | ~is_trusted)] = AMID
    too_common = np.where(is_trusted, FUNCTION_WORD, COMMON_WORD)
    is_caseless = flags & CASELESS > 0  # so its lack of capitals says nothing
    too_common[is_caseless] = np.where(is_name, PARTICLE, FUNCTION_WORD)[is_caseless]
    never = (rarest >= too_common) & ~has_capitals & (flags & UNSPACED == 0)
    first = np.append(np.where(atoms.flags & WORD, zipf, 0), 0)[ranges[0]]
    never |= is_general & (first >= ARTICLE) & ~is_name & ~is_one  # `the North`
    never |= (size < 2) | (flags & LETTERED == 0)
    never |= ranges[1] - ranges[0] > np.where(flags & UNSPACED, LONGEST_ALIAS, MOST_WORDS)
    rules[never] = NEVER
    is_familiar = has_capitals & (rarest >= np.where(is_general, LISTED_WORD, COMMON_WORD))
    return (rules | FAMILIAR * (is_one & is_familiar)).astype(np.uint8)


def alias_rows(
    atoms: Atoms,
    ranges: tuple[np.ndarray, np.ndarray],
    entities: np.ndarray,
    weights: np.ndarray,
    rules: np.ndarray,
) -> tuple[pa.Table, np.ndarray]:
    """Those that may be linked, and the keys of their beginnings."""
    kept = rules & RULE != NEVER
    firsts, lasts = ranges[0][kept], ranges[1][kept]
    keys, spellings, _, prefixes = spell_ranges(atoms, firsts, lasts)
    bins = np.where(lasts - firsts == 1, atoms.bin[firsts], 0)
    columns = [keys, entities[kept], spellings, weights[kept], rules[kept], bins]
    return pa.table(columns, tables.ALIAS_ROWS.names).cast(tables.ALIAS_ROWS), np.unique(prefixes)


def index_rows(
    blocks: Sequence[pa.Table], degrees: np.ndarray, is_lower: np.ndarray, exact: bool
) -> list[np.ndarray]:
    """The columns of `ALIASES`. Rows that differ only in weight become one.

    `is_lower` says of each bin whether the corpus mostly writes it without a capital.
    """

    def joined(name: str) -> np.ndarray:
        return np.concatenate([numbers(block, name) for block in blocks])

    keys, entities = joined("key"), joined("entity")
    order = _order(keys, entities, joined("spelling"))
    keys, entities = keys[order], entities[order]
    spellings, weights, rules = (joined(name)[order] for name in ("spelling", "weight", "rule"))
    named = (rules & ANCHOR == 0) & (entities >= 0)
    weights[named] *= np.sqrt(1 + degrees, dtype=np.float32)[entities[named]]
    rules += (rules & RULE == FREE) & exact
    rules += (rules & RULE == CASED) & (rules & FAMILIAR > 0) & is_lower[joined("bin")[order]]
    is_new = np.zeros(len(keys), np.bool_)
    for values in (keys, entities, spellings, rules):
        is_new[1:] |= values[1:] != values[:-1]
    is_new[:1] = True
    weights = np.add.reduceat(weights, np.flatnonzero(is_new)) if len(keys) else weights
    return [keys[is_new], entities[is_new], spellings[is_new], weights, rules[is_new]]


def sieve_of(keys: np.ndarray, prefixes: Sequence[np.ndarray]) -> np.ndarray:
    """Most words of a text start no alias, and one look here says so."""
    size = len(keys) + sum(map(len, prefixes))
    sieve = np.zeros(1 << max(12, (4 * size).bit_length()), np.uint8)
    last = np.uint64(len(sieve) - 1)
    sieve[keys & last] = MAY_END
    for some in prefixes:
        sieve[some & last] |= MAY_GO_ON
    return sieve


def ambiguous_entities(keys: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Those that share an alias with another, or with links that lead to no entity."""
    rivals = np.flatnonzero((keys[1:] == keys[:-1]) & (entities[1:] != entities[:-1]))
    found = np.union1d(entities[rivals], entities[rivals + 1])
    return found[found >= 0]


def _order(keys: np.ndarray, entities: np.ndarray, spellings: np.ndarray) -> np.ndarray:
    """Few keys repeat, and only those need a sort by all three."""
    order = np.argsort(keys, kind="stable")
    same = np.diff(keys[order]) == 0
    shared = np.flatnonzero(np.append(same, False) | np.append(False, same))
    own = order[shared]
    order[shared] = own[np.lexsort((spellings[own], entities[own], keys[own]))]
    return order


@kernel
def spell_ranges(atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each range's key; its spelling, also without a first capital; and all keys on the way."""
    keys, spellings = np.zeros(len(firsts), np.uint64), np.zeros((2, len(firsts)), np.uint32)
    prefixes, count = np.empty(np.maximum(lasts - firsts, 0).sum(), np.uint64), 0
    for number in range(len(firsts)):
        key = rest = np.uint64(0)
        for at in range(firsts[number], lasts[number]):
            if at > firsts[number]:
                prefixes[count], count, rest = key, count + 1, mix(rest, atoms.spelling[at])
            key = mix(key, atoms.key[at])
        own = atoms.spelling[firsts[number]] if lasts[number] > firsts[number] else 0
        keys[number], spellings[0, number] = key, mix(rest, own)
        spellings[1, number] = mix(rest, own >> 1 << 1)
    return keys, spellings[0], spellings[1], prefixes[:count]


@kernel
def _measure(
    atoms: Atoms, firsts: np.ndarray, lasts: np.ndarray, zipf: np.ndarray
) -> tuple[np.ndarray, ...]:
    rarest, counts = np.full(len(firsts), 9.0), np.zeros((3, len(firsts)), np.int64)
    has_capitals, is_loud = np.zeros(len(firsts), np.bool_), np.ones(len(firsts), np.bool_)
    for number in range(len(firsts)):
        for at in range(firsts[number], lasts[number]):
            size, capitals = atoms.end[at] - atoms.start[at], atoms.capitals[at]
            rarest[number] = min(rarest[number], zipf[at])
            counts[0, number] += atoms.flags[at] & WORD
            counts[1, number] += size
            counts[2, number] |= atoms.flags[at]
            has_capitals[number] |= capitals > 0
            if atoms.flags[at] & LETTERED and size > 1:
                is_loud[number] &= capitals > 1
    return rarest, counts[0], counts[1], counts[2], has_capitals, is_loud & has_capitals
