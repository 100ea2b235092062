"""The linker, which finds the mentions in raw text and needs no more than its own files."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from ....schemas.workspace.artifacts import Part
from ..kernels.arrays import numbers
from ..knowledge.base import KnowledgeBase
from .choice.disambiguation import Disambiguator, Reranker
from .choice.profiles import Profiles
from .choice.ranking import Query, Ranker
from .config import ALIASES, LEGACY_ALIASES, LinkerConfig
from .detection import AliasDetector
from .matches.abbreviations import link_abbreviations
from .matches.longer_names import Neighbours
from .matches.short_forms import long_forms_in, spelled_out
from .spans import MentionSpans, Span, in_reading_order, linked_rows, with_spans
from .table.aliases import GENERAL, Aliases
from .table.name_edges import Modifiers
from .words.atoms import Atoms
from .words.normal_text import NormalizedTexts

MAX_NAME_CHARACTERS = 300  # A longer span is ranked by its start.


class LinkedMention(NamedTuple):
    """A mention. `entity` is an id, and None unless `kind` is link, given or alias."""

    char_start: int
    char_end: int
    text: str
    entity: str | None
    name: str | None
    kind: str
    confidence: float
    candidates: dict[str, float]  # each entity id's prior, or for a nearest name its probability


class Linker:
    """Matches aliases, and ranks the nearest names of spans that it is given."""

    def __init__(self, part: Part, reranker: Reranker | None = None):
        self.terms = LinkerConfig.read(part)
        self.base = KnowledgeBase(part).opened()
        alias_table = part.table(ALIASES if ALIASES in part.files else LEGACY_ALIASES)
        self._aliases = Aliases.of(alias_table, part.table("sieve"), part.table("barred"))
        self._detector = AliasDetector(self.terms, self._aliases)
        profiles = Profiles.of(part.table("profiles"))
        self._disambiguator = Disambiguator(self.terms.linking, profiles, reranker)
        self.parents = part.table("parents") if "parents" in part.files else None
        if self.terms.uses("longer-names"):
            self._modifiers = Modifiers.of(part.table("modifiers"))

    @cached_property
    def ranker(self) -> Ranker:
        """It indexes all names in memory, and so is built only when a span is to be ranked."""
        return Ranker(self.base, self.terms, self.parents)

    @property
    def min_confidence(self) -> float:
        return self.terms.linking.min_confidence

    def link(self, text: str, spans: Sequence[Span] | None = None) -> list[LinkedMention]:
        """The mentions of a text, in order. Their offsets count its characters as it was given.

        With `spans`, as pairs of offsets, it links just those, to the entities of nearest names.
        """
        return self.link_all([text], None if spans is None else [spans])[0]

    def link_all(
        self, texts: Sequence[str], spans: Sequence[Sequence[Span]] | None = None
    ) -> list[list[LinkedMention]]:
        """As `link`, for many texts at once."""
        linked = self.read(texts) if spans is None else self._read_spans(texts, spans)
        mentions = describe_mentions(linked, self.base, texts.__getitem__)
        offsets = np.searchsorted(numbers(linked, "document"), np.arange(len(texts) + 1))
        return [mentions[start:end] for start, end in pairwise(offsets.tolist())]

    def read(self, texts: Sequence[str]) -> pa.Table:
        """Returns rows of `LINKED`, for texts that may not be normalised yet."""
        normalized = NormalizedTexts(texts, self.terms.normalize)
        return normalized.restore_offsets(self.find(normalized.texts))

    def find(
        self,
        texts: pa.Array,
        annotated: MentionSpans | None = None,
        is_searched: np.ndarray | None = None,
        tagged_names: MentionSpans | None = None,
    ) -> pa.Table:
        """Returns rows of `LINKED`. Aliases are matched in the texts that `is_searched` flags.

        By default that is all of them. Tagged names that match no alias, and annotated spans of
        the kind UNSURE, are ranked by their nearest names.
        """
        linked = self.match(texts, annotated, is_searched, tagged_names)
        spans = MentionSpans.of(linked)
        is_open = np.zeros(len(linked), np.bool_)
        if tagged_names:
            is_open |= (spans.kind == MentionKind.NAME) & spans.are_among(tagged_names)
        if annotated:
            is_open |= spans.are_among(annotated.where(annotated.kind == MentionKind.UNSURE))
        if not is_open.any():
            return linked
        ranked = self.rank(texts, spans.where(is_open), linked)
        return in_reading_order([linked.filter(~is_open), ranked])

    def match(
        self,
        texts: pa.Array,
        annotated: MentionSpans | None = None,
        is_searched: np.ndarray | None = None,
        tagged_names: MentionSpans | None = None,
    ) -> pa.Table:
        """As `find`, by the aliases alone."""
        atoms = self.atoms_of(texts, annotated)
        annotated = (annotated or MentionSpans.of()).shifted(atoms.firsts)
        tagged_names = (tagged_names or MentionSpans.of()).shifted(atoms.firsts)
        if is_searched is None:
            is_searched = np.ones(len(texts), np.bool_)
        folded = self.terms.fold(atoms, texts)

        detected = self._detector.detect(atoms, folded, annotated, is_searched, tagged_names)
        spans, confidence = self._disambiguator.choose(texts, atoms, detected)
        linked = linked_rows(spans, *detected.candidates, confidence)
        linked = self.add_abbreviations(linked, texts, atoms, is_searched)
        general_starts = spans.start[detected.rules & GENERAL > 0]
        spans = MentionSpans.of(linked)
        if self.terms.uses("longer-names"):
            spans = self._grow(atoms, folded, spans, annotated, general_starts)
        return with_spans(linked, spans.shifted(-atoms.firsts))

    def atoms_of(self, texts: pa.Array, annotated: MentionSpans | None = None) -> Atoms:
        """The texts' atoms, without the particles and prefixes that mentions leave out."""
        atoms = self.terms.atoms_of(texts)
        annotated = (annotated or MentionSpans.of()).shifted(atoms.firsts)
        self.terms.drop_clitics(atoms, texts, annotated, self._aliases)
        return atoms

    def rank(
        self,
        texts: pa.Array,
        spans: MentionSpans,
        matched: pa.Table,
        certainty: np.ndarray | float = 1,
    ) -> pa.Table:
        """Returns a row of `LINKED` for each span. `matched` is what `match` gives.

        `certainty` is the probability that each span is a mention at all.
        """
        entities, probabilities = self.ranker.rank(self.queries(texts, spans, matched))
        has_candidates = entities.lengths > 0
        firsts = np.where(has_candidates, entities.offsets[:-1], -1)
        confidence = certainty * np.append(probabilities, 0)[firsts]
        is_linked = has_candidates & (confidence >= self.min_confidence)
        unlinked_kinds = np.where(has_candidates, MentionKind.UNSURE, MentionKind.NAME)
        spans = spans._replace(
            entity=np.append(entities.values, NO_ENTITY)[np.where(is_linked, firsts, -1)],
            kind=np.where(is_linked, MentionKind.ALIAS, unlinked_kinds),
        )
        return linked_rows(spans, entities, probabilities, confidence)

    def queries(self, texts: pa.Array, spans: MentionSpans, matched: pa.Table) -> list[Query]:
        links = MentionSpans.of(matched)
        choices = zip(links.entity.tolist(), numbers(matched, "confidence").tolist(), strict=True)
        choice_at = dict(zip(links.tuples(), choices, strict=True))
        queries = []
        for document, group in groupby(spans.tuples(), key=itemgetter(0)):
            text = texts[document].as_py()
            offsets = [span[1:] for span in group]
            long_forms = long_forms_in(text, offsets) if self.terms.uses("abbreviations") else {}
            for start, end in offsets:
                name = spelled_out(text[start : min(end, start + MAX_NAME_CHARACTERS)], long_forms)
                queries.append(Query(document, name, *choice_at.get((document, start, end), ())))
        return queries

    def _read_spans(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> pa.Table:
        given = MentionSpans.listed(texts, spans)
        normalized = NormalizedTexts(texts, self.terms.normalize)
        moved = normalized.moved(given)
        ranked = self.rank(normalized.texts, moved, self.match(normalized.texts))
        return with_spans(
            ranked, MentionSpans.of(ranked)._replace(start=given.start, end=given.end)
        )

    def _grow(
        self,
        atoms: Atoms,
        folded: Atoms,
        spans: MentionSpans,
        annotated: MentionSpans,
        general_starts: np.ndarray,
    ) -> MentionSpans:
        """Widens the matches that are part of a longer name or of a list."""
        neighbours = Neighbours(atoms, folded.key, spans, self.terms.language)
        is_alias = (spans.kind == MentionKind.ALIAS) | (spans.kind == MentionKind.UNSURE)
        is_alias &= ~spans.overlaps(annotated)
        is_general = np.isin(spans.start, general_starts)
        of_domain = np.flatnonzero(is_alias & ~is_general)
        neighbours.join_conjuncts(of_domain, self._aliases)
        neighbours.add_modifiers(of_domain, self._modifiers)
        neighbours.add_capitalised_words(np.flatnonzero(is_alias & is_general))
        return neighbours.spans()

    def add_abbreviations(
        self, linked: pa.Table, texts: pa.Array, atoms: Atoms, is_searched: np.ndarray
    ) -> pa.Table:
        """Takes and returns rows of `LINKED` whose offsets count through all texts."""
        if not self.terms.uses("abbreviations"):
            return linked
        return link_abbreviations(linked, texts, atoms, is_searched, self.base, self.terms)


def describe_mentions(
    linked: pa.Table, base: KnowledgeBase, text_of: Callable[[int], str]
) -> list[LinkedMention]:
    """Turns rows of `LINKED` into links with their texts, and their entities' ids and names."""
    rows = linked.to_pylist()
    entities = sorted({entity for row in rows for entity in row["candidates"]})
    records = base.take(np.array(entities), "id", "name")
    ids = dict(zip(entities, records["id"].to_pylist(), strict=True))
    names = dict(zip(entities, records["name"].to_pylist(), strict=True))
    return [
        LinkedMention(
            char_start=row["char_start"],
            char_end=row["char_end"],
            text=text_of(row["document"])[row["char_start"] : row["char_end"]],
            entity=ids.get(row["entity"]),
            name=names.get(row["entity"]),
            kind=MentionKind(row["kind"]).name.lower(),
            confidence=row["confidence"],
            candidates={
                ids[entity]: prior
                for entity, prior in zip(row["candidates"], row["priors"], strict=True)
            },
        )
        for row in rows
    ]
