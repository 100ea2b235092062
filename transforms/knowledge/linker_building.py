"""The steps that make a linker of a knowledge base and of the training text's links."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ...schemas.arrow.tables import Split
from ...schemas.errors import TextmillError
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, look_up, numbers, offsets_of
from ..text.knowledge.base import KnowledgeBase, blocks_of
from ..text.linking import aliases, profiles
from ..text.linking.aliases import Aliases
from ..text.linking.atoms import OPENS, Atoms, batches
from ..text.linking.common_aliases import (
    CorpusWords,
    alias_words,
    judge_common_words,
    one_word_aliases,
)
from ..text.linking.config import ALIASES, SETTINGS, LinkerConfig
from ..text.linking.given import claims_of, links_of
from ..text.linking.listing import AliasList, AliasLists, folded_keys_of
from ..text.linking.matching import FORMS, find_aliases, forms_of, linked_keys
from ..text.linking.name_edges import edges_of, read_edges
from ..text.linking.spans import MentionSpans

# The weight of all the bearers of an alias who are not in the knowledge base. A name weighs 1.
UNLISTED_WEIGHT = 2.0
PROFILED_AT_ONCE = 50_000
_SLOT_BITS = 34  # of a key that packs a document's number with a slot
_NO_KEYS = np.zeros(0, np.uint64)

# The first atom of each span, and the atom after its last.
AtomRanges = tuple[np.ndarray, np.ndarray]
# Rows of `ALIAS_ROWS`, and the keys of those aliases' prefixes.
AliasRows = tuple[pa.Table, np.ndarray]


def list_aliases(block: Part, settings: LinkerConfig, out: PartWriter) -> Iterator[Part]:
    """Lists a block's names and aliases. `block.index` is the number of its first entity."""
    table = block.table("entities")
    lists = AliasLists.of(table, block.index, settings)
    files = _write_alias_rows([rows for each in lists for rows in _rows_of(each)], out)
    files |= out.whole("one-word", one_word_aliases(lists))
    files |= out.whole("alias-words", alias_words(lists.folded))
    forced = np.unique(lists.written.folded_key[lists.written.rule & aliases.FORCED > 0])
    files |= out.table("forced", tables.PREFIXES, forced)
    files |= out.whole("edges", edges_of(lists.folded))
    part = block.with_files(
        files, general_entities=lists.written.style.is_general[: len(table)].sum()
    )
    yield _with_unlinkable(part, lists.written)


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


def _with_unlinkable(part: Part, written: AliasList) -> Part:
    """Counts the aliases that are never linked, and keeps some examples as notes."""
    is_blank = np.diff(written.atoms.offsets) == 0
    unlinkable = written.texts.filter(
        (written.rule & aliases.RULE_MASK == aliases.NEVER) & ~is_blank
    )
    counters = part.counters | {"aliases_never_linked": len(unlinkable)}
    return replace(
        part, counters=counters, notes=[text[:40] for text in unlinkable[:5].to_pylist()]
    )


def find_given(
    partition: Part,
    redirects: Part,
    base: Part,
    claims: list[Part],
    settings: LinkerConfig,
    out: PartWriter,
) -> Iterator[Part]:
    """Finds the `given` mentions, which are wiki links and the user's claims, and need no linker.

    It also writes the aliases that they teach, and the counts of the partition's words.
    """
    splits = numbers(partition.table("selection"), "split")
    claimed, claimed_documents = claims_of(partition, claims, settings.normalize)
    links = links_of(partition, redirects, KnowledgeBase(base))
    # In a document that has claims, they take the place of its links.
    spans = MentionSpans.joined([claimed, links.where(~np.isin(links.text, claimed.text))])
    spans = spans.where((splits[spans.text] <= Split.TEST) & (spans.end > spans.start))
    given = spans.without_overlaps()
    is_open = given.entity == tables.OPEN_ENTITY
    anchors = given.where(~is_open)
    learned = [
        _aliases_of_anchors(atoms, batch_anchors, ranges, settings)
        for atoms, batch_anchors, ranges in _anchored_batches(partition, anchors, settings)
    ]
    training_targets = anchors.entity[splits[anchors.text] == Split.TRAIN]
    kinds = np.select(
        [is_open, given.entity < 0], [MentionKind.UNSURE, MentionKind.NAME], given.kind
    )
    marked = given._replace(entity=np.maximum(given.entity, NO_ENTITY), kind=kinds.astype(np.uint8))

    files = partition.only("documents", "selection").files
    files |= out.table("given", tables.GIVEN, *marked)
    files |= _write_alias_rows(learned, out)
    files |= out.whole("claimed", claimed_documents)
    files |= out.table("words", tables.WORD_COUNTS, *_count_words(partition, splits, settings))
    yield partition.with_files(
        files,
        overlapping_mentions=len(spans.text) - len(given.text),
        anchors=len(anchors.text),
        training_anchors=len(training_targets),
        known_anchors=(training_targets >= 0).sum(),
    )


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
    rows = rows.filter(
        ~np.isin(numbers(rows, "key"), folded_keys_of(settings.linking.never_link, settings))
    )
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


def survey_links(
    partition: Part, index: Part, settings: LinkerConfig, out: PartWriter
) -> Iterator[Part]:
    """Counts how often the documents that have links do link each alias, and the words near links.

    A slot stands for one alias in one of the `FORMS` that it may be written in.
    """
    known = Aliases.of(*map(index.table, (ALIASES, "sieve", "barred")))
    ambiguous = numbers(index.table("ambiguous"), "entity")
    empty = np.zeros(0, np.int64)
    uses = [(empty, empty)]
    contexts = [(empty, empty, empty)]
    given = MentionSpans.of(partition.table("given"))
    all_anchors = given.where(given.kind != MentionKind.UNSURE)
    for atoms, anchors, ranges in _anchored_batches(partition, all_anchors, settings, known):
        uses.append(_alias_uses(atoms, anchors, ranges, known, settings))
        _, is_ambiguous = look_up(ambiguous, anchors.entity)
        ambiguous_ranges = (ranges[0][is_ambiguous], ranges[1][is_ambiguous])
        anchor_of_word, bins = profiles.words_near(
            atoms, anchors.text[is_ambiguous], ambiguous_ranges
        )
        contexts.append(profiles.count_pairs(anchors.entity[is_ambiguous][anchor_of_word], bins))

    slots, is_linked = map(np.concatenate, zip(*uses, strict=True))
    slots, positions, document_counts = np.unique(slots, return_inverse=True, return_counts=True)
    linked_counts = np.bincount(positions[is_linked > 0], minlength=len(slots))
    context_counts = profiles.count_pairs(*map(np.concatenate, zip(*contexts, strict=True)))
    files = out.table("uses", tables.LINK_COUNTS, slots, document_counts, linked_counts)
    files |= out.table("contexts", tables.CONTEXTS, *context_counts)
    yield partition.with_files(files, **partition.counters)


def _alias_uses(
    atoms: Atoms, anchors: MentionSpans, ranges: AtomRanges, known: Aliases, settings: LinkerConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Each slot once for every document that has it, and whether that document links the alias."""
    first_atoms, _, alias_rows, _ = find_aliases(atoms, known, _NO_KEYS, settings.any_capitals)
    slots = alias_rows * len(FORMS) + forms_of(atoms, first_atoms)
    documents = atoms.text_at(atoms.start[first_atoms])
    documents, slots = np.divmod(np.unique((documents << _SLOT_BITS) | slots), 1 << _SLOT_BITS)
    anchor_keys = aliases.hash_ranges(atoms, *ranges)[0]
    linked = np.sort(linked_keys(anchors.text, anchor_keys))
    _, is_linked = look_up(linked, linked_keys(documents, known.key[slots // len(FORMS)]))
    return slots, is_linked


def profile_starts(index: Part) -> Iterable[int]:
    return range(0, max(1, index.counters["ambiguous"]), PROFILED_AT_ONCE)


def profile_entities(
    first: int,
    index: Part,
    base: Part,
    surveys: list[Part],
    settings: LinkerConfig,
    out: PartWriter,
) -> Iterator[Part]:
    """Builds the context profiles of a block of the entities that share an alias with another."""
    entities = numbers(index.table("ambiguous"), "entity")[first : first + PROFILED_AT_ONCE]
    contexts = [survey.table("contexts") for survey in surveys]
    word_probabilities = numbers(index.table("chances"), "chance")
    columns = profiles.build_profiles(
        KnowledgeBase(base), entities, contexts, word_probabilities, settings.words.orthography
    )
    yield Part(index=first).with_files(out.table("profiles", tables.PROFILES, *columns))


def assemble_linker(
    profiled: list[Part],
    index: Part,
    base: Part,
    surveys: list[Part],
    settings: LinkerConfig,
    out: PartWriter,
) -> Iterator[Part]:
    barred = _seldom_linked_forms(index.table(ALIASES), surveys, settings)
    head_tail_keys = (
        (triples[:, 0].astype(np.int64) << 32) | triples[:, 2]
        for triples in KnowledgeBase(base).triple_blocks()
    )
    related_pairs = np.unique(np.concatenate([np.zeros(0, int), *head_tail_keys]))
    files = index.only(ALIASES, "sieve", "modifiers").files | out.text(SETTINGS, settings.dump())
    files |= out.table("barred", tables.RARELY_LINKED, barred)
    files |= out.whole("profiles", pa.concat_tables(part.table("profiles") for part in profiled))
    files |= out.table("parents", tables.PARENTS, *KnowledgeBase(base).parent_pairs().T)
    files |= out.table("pairs", tables.PAIRS, related_pairs)
    yield Part(
        files=files | base.only("index", "alternative_ids", *blocks_of(base, "entities")).files
    )


def entity_blocks(base: Part) -> Iterator[Part]:
    """A part for each block of entities, whose index is the number of its first entity."""
    names = blocks_of(base, "entities")
    firsts = offsets_of(np.array([len(base.columns(name, "id")) for name in names]))
    for name, first in zip(names, firsts.tolist(), strict=False):
        yield Part(index=first, files={"entities": base.files[name]})


def _anchored_batches(
    partition: Part, anchors: MentionSpans, settings: LinkerConfig, known: Aliases | None = None
) -> Iterator[tuple[Atoms, MentionSpans, AtomRanges]]:
    """Yields the atoms of a batch of linked training documents, its anchors and their ranges."""
    splits = numbers(partition.table("selection"), "split")
    rows = np.unique(anchors.text)
    all_texts = column(partition.table("documents"), "text")
    for batch_rows, texts in batches(all_texts, rows[splits[rows] == Split.TRAIN]):
        atoms = settings.atoms_of(texts)
        spans = anchors.among(batch_rows).shifted(atoms.firsts)
        settings.drop_clitics(atoms, texts, spans, known)
        yield atoms, spans, atoms.within(spans.start, spans.end)


def _aliases_of_anchors(
    atoms: Atoms, anchors: MentionSpans, ranges: AtomRanges, settings: LinkerConfig
) -> AliasRows:
    count = len(anchors.text)
    style = aliases.AliasStyle.of_anchors(count)
    zipf = aliases.zipf_of(atoms, settings.language)
    rules = aliases.rules_of(atoms, ranges, zipf, style) | aliases.ANCHOR
    rules[anchors.kind == MentionKind.LINK] |= aliases.GENERAL
    return aliases.alias_rows(atoms, ranges, anchors.entity, np.ones(count, np.float32), rules)


def _write_alias_rows(blocks: list[AliasRows], out: PartWriter) -> dict[str, File]:
    rows = pa.concat_tables([tables.ALIAS_ROWS.empty_table(), *(rows for rows, _ in blocks)])
    prefixes = np.sort(np.concatenate([_NO_KEYS, *(keys for _, keys in blocks)]))
    prefixes = prefixes[np.diff(prefixes, prepend=~prefixes[:1]) != 0]  # faster than `np.unique`
    return out.whole("rows", rows) | out.table("prefixes", tables.PREFIXES, prefixes)


def _count_words(partition: Part, splits: np.ndarray, settings: LinkerConfig) -> list[np.ndarray]:
    """The columns of `WORD_COUNTS`. A capital counts only where no sentence starts.

    Every word is counted, since a sample would depend on where the partition begins and ends.
    """
    all_texts = column(partition.table("documents"), "text")
    counts = np.zeros((3, profiles.BINS), np.int64)
    for _, texts in batches(all_texts, np.flatnonzero(splits == Split.TRAIN)):
        atoms = Atoms.of(texts, settings.words.orthography)
        is_word = atoms.bin > 0
        is_lower = is_word & (atoms.capitals == 0)
        is_capitalized = is_word & ((atoms.flags & OPENS) == 0) & (atoms.capitals > 0)
        for row, is_counted in zip(counts, (is_word, is_lower, is_capitalized), strict=True):
            np.add.at(row, atoms.bin[is_counted], 1)
    bins = np.flatnonzero(counts[0])
    return [bins, *counts[:, bins]]


def _seldom_linked_forms(
    alias_table: pa.Table, surveys: list[Part], settings: LinkerConfig
) -> np.ndarray:
    """For each alias, a bit for each of its `FORMS` whose link probability is too low.

    For an alias that the knowledge base lists, a missing link counts only in proportion to the
    share of all links that lead into that base.
    """
    uses = pa.concat_tables(
        [tables.LINK_COUNTS.empty_table(), *(part.table("uses") for part in surveys)]
    )
    uses = uses.group_by("slot").aggregate([("documents", "sum"), ("linked", "sum")])
    alias_rows, forms = np.divmod(numbers(uses, "slot"), len(FORMS))
    documents = numbers(uses, "documents_sum")
    linked = numbers(uses, "linked_sum")

    known_anchors = sum(survey.counters["known_anchors"] for survey in surveys)
    all_anchors = sum(survey.counters["training_anchors"] for survey in surveys)
    keys = numbers(alias_table, "key")
    listed_keys = keys[(numbers(alias_table, "rule") & aliases.ANCHOR) == 0]
    _, is_listed = look_up(listed_keys, keys[alias_rows])
    miss_weights = np.where(is_listed, known_anchors / max(1, all_anchors), 1)
    link_probabilities = (linked + 0.5) / (linked + miss_weights * (documents - linked) + 1)

    is_seldom = link_probabilities < settings.linking.min_link_probability
    barred = np.zeros(len(alias_table), np.uint8)
    np.bitwise_or.at(barred, alias_rows[is_seldom], (1 << forms[is_seldom]).astype(np.uint8))
    return barred
