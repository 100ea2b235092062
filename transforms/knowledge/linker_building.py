"""The steps that teach a linker from the training text's links, and that assemble it."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import Part
from ..engine.store import PartWriter
from ..text.kernels.arrays import column, look_up, numbers
from ..text.knowledge.base import KnowledgeBase, blocks_of
from ..text.linking.choice import profiles
from ..text.linking.config import ALIASES, SETTINGS, LinkerConfig
from ..text.linking.given import claims_of, links_of
from ..text.linking.matches.matching import FORMS, find_aliases, forms_of, linked_keys
from ..text.linking.spans import MentionSpans
from ..text.linking.table import aliases
from ..text.linking.table.aliases import Aliases
from ..text.linking.words.atoms import OPENS, AtomRanges, Atoms, batches
from .alias_index import AliasRows, write_alias_rows

PROFILED_AT_ONCE = 50_000
_SLOT_BITS = 34  # of a key that packs a document's number with a slot
_NO_KEYS = np.zeros(0, np.uint64)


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
    files |= write_alias_rows(learned, out)
    files |= out.whole("claimed", claimed_documents)
    files |= out.table("words", tables.WORD_COUNTS, *_count_words(partition, splits, settings))
    yield partition.with_files(
        files,
        overlapping_mentions=len(spans.text) - len(given.text),
        anchors=len(anchors.text),
        training_anchors=len(training_targets),
        known_anchors=(training_targets >= 0).sum(),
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
    # A linker with none of the matching rules has only the files that 0.1.0 stored, so that the
    # models and checkpoints which rest on one are kept.
    modifiers = ["modifiers"] if settings.uses("longer-names") else []
    files = index.only(ALIASES, "sieve", *modifiers).files | out.text(SETTINGS, settings.dump())
    files |= out.table("barred", tables.RARELY_LINKED, barred)
    files |= out.whole("profiles", pa.concat_tables(part.table("profiles") for part in profiled))
    parents = KnowledgeBase(base).parent_pairs()
    if len(parents) or settings.linking.matching:
        files |= out.table("parents", tables.PARENTS, *parents.T)
    files |= out.table("pairs", tables.PAIRS, related_pairs)
    yield Part(
        files=files | base.only("index", "alternative_ids", *blocks_of(base, "entities")).files
    )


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
    forced_keys = keys[numbers(alias_table, "rule") & aliases.FORCED > 0]
    is_seldom &= ~np.isin(keys[alias_rows], forced_keys)
    barred = np.zeros(len(alias_table), np.uint8)
    np.bitwise_or.at(barred, alias_rows[is_seldom], (1 << forms[is_seldom]).astype(np.uint8))
    return barred
