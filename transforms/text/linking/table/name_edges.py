"""What the table's own names show of the words at their edges.

If `congenital X` and `X` name different entities, then `congenital` makes a name into another one.
If `X Inc` and `X` name the same entity, then other names may go without their `Inc` too.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .....schemas.arrow import knowledge_tables as tables
from ...kernels.arrays import numbers, pc
from ...kernels.search import has_hashes
from ..words.atoms import DIGIT, ENDS_IN_S, HAS_LATER_DIGIT, UNSPACED, WORD, Atoms
from .aliases import (
    FAMILIAR,
    LISTED_WORD,
    MID_SENTENCE,
    NEVER,
    RULE_MASK,
    STRIPPED,
    VARIANT,
    hash_ranges,
    rules_of,
)
from .common_aliases import ORDINARY_WORD
from .listing import AliasList

MAX_SUFFIX_LETTERS = 4
MIN_OMISSIONS = 2  # entities that are named both with a last word and without


class Modifiers(NamedTuple):
    """The sorted folded keys of what makes a name into another one."""

    before: np.ndarray  # words
    after: np.ndarray  # words
    numbered: np.ndarray  # the names that the table also has with a number after them

    @classmethod
    def of(cls, table: pa.Table) -> "Modifiers":
        keys, sides = numbers(table, "key"), numbers(table, "side")
        return cls(*(keys[sides == side] for side in range(len(cls._fields))))

    def columns(self) -> list[np.ndarray]:
        sides = np.arange(len(self), dtype=np.uint8).repeat([len(keys) for keys in self])
        return [np.concatenate(self), sides]


def edges_of(folded: AliasList) -> pa.Table:
    """Rows of `NAME_EDGES`, for the domain's aliases of several words in their natural order."""
    atoms = folded.atoms
    firsts, lasts = folded.ranges
    is_natural = ~np.asarray(pc.match_substring(folded.texts, ","), bool)
    is_usable = folded.is_domain & is_natural & (folded.rule & RULE_MASK != NEVER)
    rows = np.flatnonzero(is_usable & (lasts - firsts > 1))
    edge_flags = (atoms.flags[firsts[rows]], atoms.flags[lasts[rows] - 1])
    rows = rows[np.logical_and(*(flags & (WORD | UNSPACED) == WORD for flags in edge_flags))]
    firsts, lasts = firsts[rows], lasts[rows]

    head = hash_ranges(atoms, firsts, lasts - 1)
    style = folded.style.where(rows)
    head_rules = rules_of(atoms, (firsts, lasts - 1), folded.zipf, style)
    has_plural_head = atoms.flags[lasts - 2] & ENDS_IN_S > 0
    head_rules[has_plural_head & (atoms.capitals[lasts - 2] & 1 > 0)] |= STRIPPED
    columns = {
        "entity": folded.entity[rows],
        "weight": folded.weight[rows],
        "first_word": atoms.key[firsts],
        "tail": hash_ranges(atoms, firsts + 1, lasts).keys,
        "head": head.keys,
        "head_spelling": head.spellings,
        "head_rule": head_rules,
        "head_words": np.minimum(lasts - firsts - 1, 255),
        "is_proper_head": _are_proper(folded, firsts, lasts - 1),
        "last_word": atoms.key[lasts - 1],
        "last_words": hash_ranges(atoms, lasts - 2, lasts).keys,
        "is_numbered": is_numeral(atoms, lasts - 1),
    }
    return pa.table(columns).cast(tables.NAME_EDGES)


def is_numeral(atoms: Atoms, indices: np.ndarray) -> np.ndarray:
    """Whether each atom is a number, or a code that has one, such as `S24`."""
    return atoms.flags[indices] & (DIGIT | HAS_LATER_DIGIT) > 0


def _are_proper(aliases: AliasList, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether each range ends in a capitalised word, and has a word that is not ordinary."""
    atoms = aliases.atoms
    max_zipf = np.where(lasts - firsts > 1, ORDINARY_WORD, LISTED_WORD)
    rarest = np.minimum(aliases.zipf[firsts], aliases.zipf[lasts - 1])
    # A single word is left over only by a suffix such as `Inc` or `GmbH`.
    is_enough = (lasts - firsts > 1) | (atoms.end[lasts] - atoms.start[lasts] <= MAX_SUFFIX_LETTERS)
    return (
        is_enough
        & ~is_numeral(atoms, lasts - 1)
        & (atoms.capitals[lasts - 1] == 1)
        & (rarest < max_zipf)
    )


class AliasIndex(NamedTuple):
    """The aliases' sorted keys, and the same for each key mixed with its entity."""

    keys: np.ndarray
    pairs: np.ndarray

    @classmethod
    def of(cls, rows: pa.Table) -> "AliasIndex":
        keys = numbers(rows, "key")
        return cls(np.sort(keys), np.sort(keys + numbers(rows, "entity").astype(np.uint64)))

    def compare(self, keys: np.ndarray, entities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each key is an alias of its entity, and whether it is one only of others."""
        is_alias = has_hashes(self.keys, keys)
        is_same = np.zeros_like(is_alias)
        pairs = keys[is_alias] + entities[is_alias].astype(np.uint64)
        is_same[is_alias] = has_hashes(self.pairs, pairs)
        return is_same, is_alias & ~is_same


def read_edges(edges: pa.Table, rows: pa.Table) -> tuple[Modifiers, pa.Table]:
    """Returns the modifiers, and rows of `ALIAS_ROWS` for names without their last word."""
    index = AliasIndex.of(rows)
    entities, heads, last_words = (numbers(edges, name) for name in ("entity", "head", "last_word"))
    _, has_other_tail = index.compare(numbers(edges, "tail"), entities)
    has_same_head, has_other_head = index.compare(heads, entities)
    is_numbered = np.asarray(edges["is_numbered"], bool)

    omissions = edges.filter(has_same_head & ~is_numbered)
    omitted = omissions.group_by("last_word").aggregate([("entity", "count_distinct")])
    is_often = numbers(omitted, "entity_count_distinct") >= MIN_OMISSIONS
    is_optional = np.isin(last_words, numbers(omitted, "last_word")[is_often])
    modifiers = Modifiers(
        before=np.unique(numbers(edges, "first_word")[has_other_tail]),
        after=np.unique(last_words[has_other_head & ~is_numbered & ~is_optional]),
        numbered=np.unique(heads[has_other_head & is_numbered]),
    )
    shortenable = edges.filter(is_optional & ~has_same_head & ~has_other_head)
    return modifiers, _shortened(shortenable, numbers(omissions, "last_words"))


def _shortened(edges: pa.Table, omitted_after: np.ndarray) -> pa.Table:
    """`type 2 diabetes` is a name, since the table omits `mellitus` after `diabetes` elsewhere.

    `Tay-Sachs` is one only with its capitals, since `coronary artery` is no disease.
    """
    is_attested = np.isin(numbers(edges, "last_words"), omitted_after)
    is_attested &= numbers(edges, "head_words") > 1
    head_rules = numbers(edges, "head_rule")
    is_kept = is_attested | np.asarray(edges["is_proper_head"], bool)
    is_kept &= head_rules & RULE_MASK != NEVER
    columns = [
        edges["head"],
        edges["entity"],
        edges["head_spelling"],
        edges["weight"],
        np.where(is_attested, head_rules, head_rules & STRIPPED | MID_SENTENCE | FAMILIAR)
        | VARIANT,
        np.zeros(len(edges), np.uint32),
    ]
    return pa.table(columns, tables.ALIAS_ROWS.names).cast(tables.ALIAS_ROWS).filter(is_kept)
