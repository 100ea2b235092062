"""The steps that make a linker of a knowledge base and of the training text's links."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...schemas.arrow import knowledge_tables as tables
from ...schemas.arrow.knowledge_tables import NO_ENTITY, Mention
from ...schemas.arrow.tables import Split
from ...schemas.workspace.artifacts import File, Part
from ..engine.store import PartWriter
from ..text.cleaning.normalization import normalise
from ..text.kernels.arrays import column, look_up, numbers, offsets_of, pc
from ..text.knowledge.base import KnowledgeBase, blocks_of
from ..text.linking import aliases, profiles
from ..text.linking.aliases import Aliases
from ..text.linking.atoms import OPENS, Atoms, batches
from ..text.linking.given import claims_of, links_of
from ..text.linking.linker import ALIASES, SETTINGS, Terms
from ..text.linking.matching import FORMS, find_aliases, forms_of, linked_keys
from ..text.linking.spans import Spans

ALIAS_WEIGHT, STRANGER_WEIGHT = 0.3, 2.0  # beside a name, or one link
PROFILED_AT_ONCE = 50_000
_NO_KEYS = np.zeros(0, np.uint64)


def list_aliases(block: Part, terms: Terms, out: PartWriter) -> Iterator[Part]:
    """`block.index` is the number of its first entity."""
    table = block.table("entities")
    others = column(table, "aliases")
    texts = pa.concat_arrays([column(table, "name"), others.flatten()])
    owners = np.append(np.arange(len(table)), pc.list_parent_indices(others))
    atoms = Atoms.of(normalise(texts, terms.normalize), terms.words.orthography, terms.cased)
    ranges = atoms.offsets[:-1], atoms.offsets[1:]
    style = aliases.Style.of(table, owners, terms.linking.scope)
    rules = aliases.rules_of(atoms, ranges, terms.language, style)
    weights = np.where(style.is_name, 1, ALIAS_WEIGHT)
    # `John` is the alias of a pope, and of many whom an encyclopedia lacks.
    is_doubted = style.is_general & ~style.is_name & (rules & aliases.FAMILIAR > 0)
    strangers = np.full(len(texts), NO_ENTITY), np.full(len(texts), STRANGER_WEIGHT)
    found = [
        aliases.alias_rows(atoms, ranges, owners + block.index, weights, rules),
        aliases.alias_rows(atoms, ranges, *strangers, np.where(is_doubted, rules, aliases.NEVER)),
    ]
    files = _write_rows(found, out)
    never = texts.filter((rules & aliases.RULE == aliases.NEVER) & (np.diff(atoms.offsets) > 0))
    part = block.holding(
        files,
        aliases_never_linked=len(never),
        general_entities=style.is_general[: len(table)].sum(),
    )
    yield replace(part, notes=[text[:40] for text in never[:5].to_pylist()])


def find_given(
    partition: Part, redirects: Part, base: Part, claims: list[Part], terms: Terms, out: PartWriter
) -> Iterator[Part]:
    """The mentions that need no linker, the aliases that they teach, and a count of the words."""
    splits = numbers(partition.table("selection"), "split")
    claimed, named = claims_of(partition, claims, terms.normalize)
    links = links_of(partition, redirects, KnowledgeBase(base))
    found = Spans.joined([claimed, links.where(~np.isin(links.text, claimed.text))])
    found = found.where((splits[found.text] <= Split.TEST) & (found.end > found.start))
    given = found.apart()
    learned = [
        _anchors(atoms, own, ranges, terms)
        for atoms, own, ranges in _taught(partition, given, terms)
    ]
    targets = given.entity[splits[given.text] == Split.TRAIN]
    marked = given._replace(kind=np.where(given.entity < 0, Mention.NAME, given.kind))
    files = out.table("given", tables.GIVEN, *marked) | _write_rows(learned, out)
    files |= out.whole("claimed", named)
    files |= out.table("words", tables.WORD_COUNTS, *_count_words(partition, splits, terms))
    yield partition.holding(
        partition.only("documents", "selection").files | files,
        overlapping_mentions=len(found.text) - len(given.text),
        anchors=len(given.text),
        training_anchors=len(targets),
        known_anchors=(targets >= 0).sum(),
    )


def teaching(listed: list[Part]) -> list[Part]:
    """Text without links teaches nothing, so more of it leaves the linker as it is."""
    return [part for part in listed if part.counters.get("anchors", 1)]


def sum_words(listed: list[Part], out: PartWriter) -> Iterator[Part]:
    counts = _counts_of([part for part in listed if "words" in part.files])
    bins = np.flatnonzero(counts.any(axis=0))
    yield Part(files=out.table("words", tables.WORD_COUNTS, bins, *counts[:, bins]))


def _counts_of(parts: list[Part]) -> np.ndarray:
    counts = np.zeros((3, profiles.BINS), np.int64)
    for table in (part.table("words") for part in parts):
        counts[:, numbers(table, "bin")] += [numbers(table, n) for n in table.column_names[1:]]
    return counts


def index_aliases(
    listed: list[Part], words: Part, base: Part, terms: Terms, out: PartWriter
) -> Iterator[Part]:
    counts, degrees = _counts_of([words]), np.zeros(base.counters["entities"], np.int64)
    for triples in KnowledgeBase(base).triple_blocks():
        np.add.at(degrees, triples[:, ::2].ravel(), 1)
    rows, exact = [part.table("rows") for part in listed], terms.linking.case == "exact"
    columns = aliases.index_rows(rows, degrees, counts[1] > counts[2], exact)
    prefixes = [numbers(part.table("prefixes"), "key") for part in listed]
    ambiguous = aliases.ambiguous_entities(*columns[:2])
    yield Part().holding(
        out.table(ALIASES, tables.ALIASES, *columns)
        | out.table("sieve", tables.SIEVE, aliases.sieve_of(columns[0], prefixes))
        | out.table("barred", tables.BARRED, np.zeros(len(columns[0]), np.uint8))
        | out.table("ambiguous", tables.ROWS, ambiguous)
        | out.table("chances", tables.CHANCES, profiles.word_chances(counts[0], terms.language)),
        ambiguous=len(ambiguous),
    )


def survey_links(partition: Part, index: Part, terms: Terms, out: PartWriter) -> Iterator[Part]:
    """How often the documents that have links do link each alias, and the words around those."""
    table = Aliases.of(*map(index.table, (ALIASES, "sieve", "barred")))
    ambiguous, empty = numbers(index.table("ambiguous"), "entity"), np.zeros(0, np.int64)
    uses, contexts = [(empty, empty)], [(empty, empty, empty)]
    links = Spans.of(partition.table("given"))
    for atoms, given, ranges in _taught(partition, links, terms, table):
        firsts, _, rows, _ = find_aliases(atoms, table, _NO_KEYS, terms.any_capitals)
        slots = rows * len(FORMS) + forms_of(atoms, firsts)
        texts, slots = np.divmod(np.unique(atoms.text_at(atoms.start[firsts]) << 34 | slots), 2**34)
        linked = np.sort(linked_keys(given.text, aliases.spell_ranges(atoms, *ranges)[0]))
        uses.append((slots, look_up(linked, linked_keys(texts, table.key[slots // len(FORMS)]))[1]))
        own = look_up(ambiguous, given.entity)[1]
        owners, bins = profiles.words_near(atoms, given.text[own], (ranges[0][own], ranges[1][own]))
        contexts.append(profiles.count_pairs(given.entity[own][owners], bins))
    slots, is_linked = map(np.concatenate, zip(*uses, strict=True))
    slots, places, documents = np.unique(slots, return_inverse=True, return_counts=True)
    linked = np.bincount(places[is_linked > 0], minlength=len(slots))
    words = profiles.count_pairs(*map(np.concatenate, zip(*contexts, strict=True)))
    files = out.table("uses", tables.USES, slots, documents, linked)
    files |= out.table("contexts", tables.CONTEXTS, *words)
    yield partition.holding(files, **partition.counters)


def profile_starts(index: Part) -> Iterable[int]:
    return range(0, max(1, index.counters["ambiguous"]), PROFILED_AT_ONCE)


def profile_entities(
    first: int, index: Part, base: Part, surveys: list[Part], terms: Terms, out: PartWriter
) -> Iterator[Part]:
    entities = numbers(index.table("ambiguous"), "entity")[first : first + PROFILED_AT_ONCE]
    contexts, chances = [s.table("contexts") for s in surveys], index.table("chances")
    found = profiles.build_profiles(
        KnowledgeBase(base), entities, contexts, numbers(chances, "chance"), terms.words.orthography
    )
    yield Part(index=first).holding(out.table("profiles", tables.PROFILES, *found))


def assemble_linker(
    profiled: list[Part],
    index: Part,
    base: Part,
    surveys: list[Part],
    terms: Terms,
    out: PartWriter,
) -> Iterator[Part]:
    files = index.only(ALIASES, "sieve").files | out.text(SETTINGS, terms.dump())
    barred = _barred(index.table(ALIASES), surveys, terms)
    files |= out.table("barred", tables.BARRED, barred)
    files |= out.whole("profiles", pa.concat_tables(part.table("profiles") for part in profiled))
    ends = (t[:, 0].astype(np.int64) << 32 | t[:, 2] for t in KnowledgeBase(base).triple_blocks())
    files |= out.table("pairs", tables.PAIRS, np.unique(np.concatenate([np.zeros(0, int), *ends])))
    yield Part(files=files | base.only("index", *blocks_of(base, "entities")).files)


def entity_blocks(base: Part) -> Iterator[Part]:
    names = blocks_of(base, "entities")
    firsts = offsets_of(np.array([len(base.columns(name, "id")) for name in names]))
    for name, first in zip(names, firsts.tolist(), strict=False):
        yield Part(index=first, files={"entities": base.files[name]})


def _taught(
    partition: Part, given: Spans, terms: Terms, known: Aliases | None = None
) -> Iterator[tuple[Atoms, Spans, tuple[np.ndarray, np.ndarray]]]:
    """The training documents that have links, some at a time, with those and their atoms."""
    splits, rows = numbers(partition.table("selection"), "split"), np.unique(given.text)
    texts = column(partition.table("documents"), "text")
    for some, own in batches(texts, rows[splits[rows] == Split.TRAIN]):
        atoms = terms.atoms_of(own)
        spans = given.among(some).moved(atoms.firsts)
        terms.drop_clitics(atoms, own, spans, known)
        yield atoms, spans, atoms.within(spans.start, spans.end)


def _anchors(
    atoms: Atoms, given: Spans, ranges: tuple[np.ndarray, np.ndarray], terms: Terms
) -> tuple[pa.Table, np.ndarray]:
    ones = np.ones(len(given.text), np.bool_)
    rules = (
        aliases.rules_of(atoms, ranges, terms.language, aliases.Style.of_anchors(len(ones)))
        | aliases.ANCHOR
    )
    return aliases.alias_rows(atoms, ranges, given.entity, ones.astype(np.float32), rules)


def _write_rows(found: list[tuple[pa.Table, np.ndarray]], out: PartWriter) -> dict[str, File]:
    rows = pa.concat_tables([tables.ALIAS_ROWS.empty_table(), *(rows for rows, _ in found)])
    prefixes = np.unique(np.concatenate([_NO_KEYS, *(keys for _, keys in found)]))
    return out.whole("rows", rows) | out.table("prefixes", tables.PREFIXES, prefixes)


def _count_words(partition: Part, splits: np.ndarray, terms: Terms) -> list[np.ndarray]:
    """All of them, since a sample would depend on where the partition begins and ends."""
    texts = column(partition.table("documents"), "text")
    counts = np.zeros((3, profiles.BINS), np.int64)
    for _, some in batches(texts, np.flatnonzero(splits == Split.TRAIN)):
        atoms = Atoms.of(some, terms.words.orthography)
        is_word = atoms.bin > 0
        is_amid = is_word & (atoms.flags & OPENS == 0)
        kinds = is_word, is_word & (atoms.capitals == 0), is_amid & (atoms.capitals > 0)
        for row, kind in zip(counts, kinds, strict=True):
            np.add.at(row, atoms.bin[kind], 1)
    bins = np.flatnonzero(counts[0])
    return [bins, *counts[:, bins]]


def _barred(rows: pa.Table, surveys: list[Part], terms: Terms) -> np.ndarray:
    """A missing link counts against an entity's own alias as far as links lead into the base."""
    uses = pa.concat_tables([tables.USES.empty_table(), *(part.table("uses") for part in surveys)])
    uses = uses.group_by("slot").aggregate([("documents", "sum"), ("linked", "sum")])
    firsts, forms = np.divmod(numbers(uses, "slot"), len(FORMS))
    documents, linked = numbers(uses, "documents_sum"), numbers(uses, "linked_sum")

    known = sum(survey.counters["known_anchors"] for survey in surveys)
    anchors = sum(survey.counters["training_anchors"] for survey in surveys)
    keys = numbers(rows, "key")
    is_listed = look_up(keys[numbers(rows, "rule") & aliases.ANCHOR == 0], keys[firsts])[1]
    weights = np.where(is_listed, known / max(1, anchors), 1)
    chances = (linked + 0.5) / (linked + weights * (documents - linked) + 1)

    barred, is_seldom = np.zeros(len(rows), np.uint8), chances < terms.linking.min_link_probability
    np.bitwise_or.at(barred, firsts[is_seldom], (1 << forms[is_seldom]).astype(np.uint8))
    return barred
