"""The steps that list a knowledge base's aliases, and sort them into the linker's table."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import NO_ENTITY
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import numbers, offsets_of
from ..text.knowledge.base import KnowledgeBase, blocks_of
from ..text.linking.choice import profiles
from ..text.linking.config import ALIASES, LinkerConfig
from ..text.linking.table import aliases
from ..text.linking.table.common_aliases import (
    CorpusWords,
    alias_words,
    judge_common_words,
    one_word_aliases,
)
from ..text.linking.table.listing import AliasList, AliasLists, folded_keys_of
from ..text.linking.table.name_edges import edges_of, read_edges

# The weight of all the bearers of an alias who are not in the knowledge base. A name weighs 1.
UNLISTED_WEIGHT = 2.0

# Rows of `ALIAS_ROWS`, and the keys of those aliases' prefixes.
AliasRows = tuple[pa.Table, np.ndarray]


def entity_blocks(base: Part) -> Iterator[Part]:
    """A part for each block of entities, whose index is the number of its first entity."""
    names = blocks_of(base, "entities")
    firsts = offsets_of(np.array([len(base.columns(name, "id")) for name in names]))
    for name, first in zip(names, firsts.tolist(), strict=False):
        yield Part(index=first, files={"entities": base.files[name]})


def list_aliases(block: Part, settings: LinkerConfig, out: PartWriter) -> Iterator[Part]:
    """Lists a block's names and aliases. `block.index` is the number of its first entity."""
    table = block.table("entities")
    lists = AliasLists.of(table, block.index, settings)
    files = write_alias_rows([rows for each in lists for rows in _rows_of(each)], out)
    files |= out.whole("one-word", one_word_aliases(lists))
    files |= out.whole("alias-words", alias_words(lists.folded))
    forced = np.unique(lists.written.folded_key[lists.written.rule & aliases.FORCED > 0])
    files |= out.table("forced", tables.PREFIXES, forced)
    files |= out.whole("edges", edges_of(lists.folded))
    files |= _write_unlinkable(lists.written, out)
    general_entities = lists.written.style.is_general[: len(table)].sum()
    yield block.with_files(files, general_entities=general_entities)


def _rows_of(listed: AliasList) -> list[AliasRows]:
    atoms, ranges, style = listed.atoms, listed.ranges, listed.style
    rules = np.where(listed.is_listed, listed.rule, aliases.NEVER)
    # `John` is the alias of a pope, and of many whom an encyclopedia lacks.
    may_be_unlisted = style.is_general & ~style.is_name & (rules & aliases.FAMILIAR > 0)
    unlisted = aliases.alias_rows(
        atoms,
        ranges,
        np.full(len(rules), NO_ENTITY),
        np.full(len(rules), UNLISTED_WEIGHT),
        np.where(may_be_unlisted, rules, aliases.NEVER),
    )
    return [aliases.alias_rows(atoms, ranges, listed.entity, listed.weight, rules), unlisted]


def _write_unlinkable(written: AliasList, out: PartWriter) -> dict[str, File]:
    """The aliases that their rules leave out, unless the evidence admits them later."""
    is_blank = np.diff(written.atoms.offsets) == 0
    is_left_out = (written.rule & aliases.RULE_MASK == aliases.NEVER) & ~is_blank
    keys, texts = written.key[is_left_out], written.texts.filter(is_left_out)
    return out.table("unlinkable", tables.KEYED_TEXTS, keys, texts)


def write_alias_rows(blocks: list[AliasRows], out: PartWriter) -> dict[str, File]:
    rows = pa.concat_tables([tables.ALIAS_ROWS.empty_table(), *(rows for rows, _ in blocks)])
    prefixes = np.sort(np.concatenate([np.zeros(0, np.uint64), *(keys for _, keys in blocks)]))
    prefixes = prefixes[np.diff(prefixes, prepend=~prefixes[:1]) != 0]  # faster than `np.unique`
    return out.whole("rows", rows) | out.table("prefixes", tables.PREFIXES, prefixes)


def drop_unanchored(alias_parts: list[Part]) -> list[Part]:
    """Text without links teaches no alias, so more of it leaves the cached index valid."""
    return [part for part in alias_parts if part.counters.get("anchors") != 0]


def sum_words(alias_parts: list[Part], out: PartWriter) -> Iterator[Part]:
    counts = _read_word_counts([part for part in alias_parts if "words" in part.files])
    bins = np.flatnonzero(counts.any(axis=0))
    yield Part(files=out.table("words", tables.WORD_COUNTS, bins, *counts[:, bins]))


def _read_word_counts(parts: list[Part]) -> np.ndarray:
    """The parts' summed counts as [(all, lower case, capitalised), hash bins]."""
    counts = np.zeros((3, profiles.BINS), np.int64)
    for part in parts:
        table = part.table("words")
        counts[:, numbers(table, "bin")] += [
            numbers(table, name) for name in table.column_names[1:]
        ]
    return counts


def index_aliases(
    alias_parts: list[Part], words: Part, base: Part, settings: LinkerConfig, out: PartWriter
) -> Iterator[Part]:
    corpus_words = CorpusWords(*_read_word_counts([words]))
    degrees = np.zeros(base.counters["entities"], np.int64)
    for triples in KnowledgeBase(base).triple_blocks():
        np.add.at(degrees, triples[:, ::2].ravel(), 1)  # the heads and the tails

    def gathered(name: str) -> pa.Table:
        return pa.concat_tables(part.table(name) for part in alias_parts if name in part.files)

    _require_names(settings, numbers(gathered("forced"), "key"))
    rows = gathered("rows")
    modifiers, shortened = read_edges(gathered("edges"), rows)
    if settings.uses("variants"):
        rows = pa.concat_tables([rows, shortened])
    if settings.uses("common-words"):
        parents = KnowledgeBase(base).parent_pairs()
        verdicts = judge_common_words(
            gathered("one-word"), gathered("alias-words"), corpus_words, parents, len(degrees)
        )
        rows = pa.concat_tables([verdicts.restrict(rows), verdicts.admitted])
    banned_keys = folded_keys_of(settings.linking.never_link, settings)  # for the links' aliases
    rows = rows.filter(~np.isin(numbers(rows, "key"), banned_keys))
    is_mostly_lower = corpus_words.lower > corpus_words.capital
    is_case_exact = settings.linking.case == "exact"
    columns = aliases.index_rows(rows, degrees, is_mostly_lower, is_case_exact)
    keys, entities = columns[:2]
    prefixes = [numbers(part.table("prefixes"), "key") for part in alias_parts]
    ambiguous = aliases.ambiguous_entities(keys, entities)
    word_probabilities = profiles.word_chances(corpus_words.total, settings.language)

    files = out.table(ALIASES, tables.ALIASES, *columns)
    files |= out.table("sieve", tables.ALIAS_PREFILTER, aliases.sieve_of(keys, prefixes))
    files |= out.table("barred", tables.RARELY_LINKED, np.zeros(len(keys), np.uint8))
    files |= out.table("modifiers", tables.MODIFIERS, *modifiers.columns())
    files |= out.table("ambiguous", tables.ROWS, ambiguous)
    files |= out.table("chances", tables.WORD_PROBABILITIES, word_probabilities)
    yield Part().with_files(files, ambiguous=len(ambiguous))


def _require_names(settings: LinkerConfig, forced_keys: np.ndarray) -> None:
    names = settings.linking.always_link
    for name, key in zip(names, folded_keys_of(names, settings), strict=True):
        if key not in forced_keys:
            raise TextmillError(
                f"knowledge.always_link: no entity has the name or alias {name!r}. Add it to the "
                "table, which says what it is to be linked to."
            )
