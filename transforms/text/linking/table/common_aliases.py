"""Decides from the corpus and the table whether a common word is a mention.

In a table of diseases `cancer` is one, although it is a common word and the table capitalises it.
`syndrome` is none, although it is an entity's name.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csgraph, csr_array

from .....schemas.arrow import knowledge_tables as tables
from ...kernels.arrays import look_up, numbers
from ..words.atoms import LETTERED, UNSPACED
from ..words.common_words import MAX_ZIPF
from .aliases import (
    ANY_CASE,
    COMMON_WORD,
    FAMILIAR,
    FORCED,
    FUNCTION_WORD,
    LISTED_WORD,
    MID_SENTENCE,
    NEVER,
    RULE_MASK,
    SAME_CASE,
    VARIANT,
    hash_ranges,
)
from .listing import AliasList, AliasLists

ORDINARY_WORD = 4.0  # the Zipf value from which a word needs evidence
MIN_ENTITIES = 3  # that have a word in their names, for the table to be about it
MIN_KEYNESS = 3  # times as frequent in the corpus as in the language, for the corpus to be so
# A word that so many entities have in their names says what sort of thing they are.
SORT_ENTITIES = 10
SORT_SHARE = 0.03
ROOT_SHARE = 0.9  # An entity with this share of the table below it is a sort too.


def one_word_aliases(lists: AliasLists) -> pa.Table:
    """Rows of `ONE_WORD_ALIASES`, for the domain's aliases that are not in capitals."""
    blocks = []
    for aliases in (lists.written, lists.folded):
        firsts, lasts = aliases.ranges
        is_open = aliases.is_listed & aliases.is_domain & (aliases.rule & FORCED == 0)
        rows = np.flatnonzero(is_open & (lasts - firsts == 1))
        atoms = aliases.atoms
        words = firsts[rows]
        is_word = atoms.flags[words] & (LETTERED | UNSPACED) == LETTERED
        is_word &= (atoms.capitals[words] <= 1) & (atoms.end[words] - atoms.start[words] > 2)
        rows, words = rows[is_word], words[is_word]
        columns = {
            "key": aliases.key[rows],
            "entity": aliases.entity[rows],
            "spelling": hash_ranges(atoms, words, words + 1).lowered_spellings,
            "weight": aliases.weight[rows],
            "rule": aliases.rule[rows],
            "bin": atoms.bin[words],
            "folded_key": aliases.folded_key[rows],
            "zipf": aliases.zipf[words],
            "has_capital": atoms.capitals[words] > 0,
        }
        blocks.append(pa.table(columns).cast(tables.ONE_WORD_ALIASES))
    return pa.concat_tables(blocks)


def alias_words(folded: AliasList) -> pa.Table:
    """Rows of `ALIAS_WORDS`, for the listed words in the domain's aliases."""
    atoms = folded.atoms
    owners = np.arange(len(folded.entity)).repeat(np.diff(atoms.offsets))
    is_listed = (folded.zipf >= LISTED_WORD) & (folded.zipf < FUNCTION_WORD)
    words = np.flatnonzero(is_listed & folded.is_domain[owners])
    keys = hash_ranges(atoms, words, words + 1).keys
    columns = [keys, folded.entity[owners[words]], atoms.capitals[words] == 0]
    return pa.table(columns, tables.ALIAS_WORDS.names).cast(tables.ALIAS_WORDS)


class CorpusWords(NamedTuple):
    """Counts by hash bin. A capital at the start of a sentence is not counted."""

    total: np.ndarray
    lower: np.ndarray
    capital: np.ndarray


class Verdicts(NamedTuple):
    admitted: pa.Table  # rows of `ALIAS_ROWS`, in lower case
    sort_keys: np.ndarray  # of the words that name a sort of entity, and not one
    lower_spellings: np.ndarray  # of those words

    def restrict(self, rows: pa.Table) -> pa.Table:
        """A word for a sort stays an alias only where it is written as a proper name."""
        rules = numbers(rows, "rule").copy()
        _, is_sort = look_up(self.sort_keys, numbers(rows, "key"))
        rules[is_sort] = rules[is_sort] & VARIANT | MID_SENTENCE | FAMILIAR
        is_lower = np.isin(numbers(rows, "spelling"), self.lower_spellings)
        rows = rows.set_column(rows.column_names.index("rule"), "rule", [rules])
        return rows.filter(~(is_sort & is_lower)) if is_sort.any() else rows


def judge_common_words(
    aliases: pa.Table,
    words: pa.Table,
    corpus: CorpusWords,
    parent_pairs: np.ndarray,
    entity_count: int,
) -> Verdicts:
    """Takes `ONE_WORD_ALIASES` and `ALIAS_WORDS` of the whole table."""
    bins, zipf, rules = (numbers(aliases, name) for name in ("bin", "zipf", "rule"))
    folded_keys = numbers(aliases, "folded_key")
    has_capital = np.asarray(aliases["has_capital"], bool)
    # `syndromes` is as ordinary as `syndrome`.
    is_ordinary = np.isin(folded_keys, folded_keys[zipf >= ORDINARY_WORD])
    bearers, descendants = _count_bearers(aliases, is_ordinary, words, parent_pairs, entity_count)

    is_parent = (bearers >= MIN_ENTITIES) & (2 * descendants > bearers)
    is_sort = (bearers >= max(SORT_ENTITIES, SORT_SHARE * entity_count)) & ~is_parent
    expected = corpus.total.sum() * 10 ** (zipf - MAX_ZIPF)
    is_key_word = corpus.lower[bins] >= np.maximum(2, MIN_KEYNESS * expected)
    is_topic = is_parent | (is_key_word & (bearers >= MIN_ENTITIES))

    is_lower_in_table = np.isin(folded_keys, numbers(words.filter(words["is_lower"]), "key"))
    is_lower = is_lower_in_table | (corpus.lower[bins] > corpus.capital[bins])
    is_proper = ~is_lower & (corpus.capital[bins] > 0)
    is_voter = has_capital & (zipf < ORDINARY_WORD)
    has_common_nouns = (is_voter & is_lower).sum() > max(2, (is_voter & is_proper).sum())

    may_be_lower = ~has_capital | is_lower_in_table | (has_common_nouns & ~is_proper)
    is_mention = np.where(zipf >= COMMON_WORD, is_topic & (zipf < FUNCTION_WORD), has_common_nouns)
    rule = rules & RULE_MASK
    is_linked_already = (rule == ANY_CASE) | (~has_capital & (rule != NEVER))
    admitted = aliases.filter(is_mention & may_be_lower & ~is_sort & ~is_linked_already)
    new_rules = numbers(admitted, "rule") & VARIANT | SAME_CASE
    admitted = admitted.set_column(admitted.column_names.index("rule"), "rule", [new_rules])
    sorts = aliases.filter(is_sort)
    return Verdicts(
        admitted=admitted.select(tables.ALIAS_ROWS.names),
        sort_keys=np.unique(numbers(sorts, "key")),
        lower_spellings=np.unique(numbers(sorts, "spelling")),
    )


def _count_bearers(
    aliases: pa.Table,
    is_counted: np.ndarray,
    words: pa.Table,
    parent_pairs: np.ndarray,
    entity_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """How many entities have each alias's word in a name, and how many of those its entity covers.

    An entity covers itself and its descendants, unless those are most of the table.
    """
    folded_keys = numbers(aliases, "folded_key")
    keys = np.unique(folded_keys[is_counted])
    key_of_word, is_used = look_up(keys, numbers(words, "key"))
    pairs = np.unique(key_of_word[is_used] << 32 | numbers(words, "entity")[is_used])
    offsets = np.searchsorted(pairs, np.arange(len(keys) + 1) << 32)
    key_of_alias, _ = look_up(keys, folded_keys)
    bearers = np.where(is_counted, np.append(np.diff(offsets), 0)[key_of_alias], 0)

    children, parents = parent_pairs.T
    edges = (np.ones(len(children)), (parents, children))
    graph = csr_array(edges, shape=(entity_count, entity_count))
    entities = numbers(aliases, "entity")
    descendants = np.minimum(bearers, 1)
    has_children = np.diff(graph.indptr)[entities] > 0
    for row in np.flatnonzero((bearers >= MIN_ENTITIES) & has_children):
        covered = csgraph.breadth_first_order(graph, entities[row], return_predecessors=False)
        start, end = offsets[key_of_alias[row] : key_of_alias[row] + 2]
        if len(covered) <= max(SORT_ENTITIES, ROOT_SHARE * entity_count):
            descendants[row] = np.isin(pairs[start:end] & 0xFFFFFFFF, covered).sum()
    return bearers, descendants
