"""Finds the possible mentions in texts, and lists the candidates of each."""

from typing import NamedTuple

import numpy as np

from ....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from .choice.candidates import Candidates, candidates_of
from .config import LinkerConfig
from .matches.capitals import are_in_capitals, are_in_longer_names
from .matches.dates import find_dates
from .matches.matching import Matches, find_aliases, linked_keys
from .matches.variants import find_variants, with_variants, without_bare_stems
from .spans import MentionSpans
from .table.aliases import FAMILIAR, Aliases, hash_ranges
from .words.atoms import AtomRanges, Atoms
from .words.folding import without_fillers


class Detected(NamedTuple):
    """Mentions whose entities are not chosen yet. Offsets count through all texts."""

    spans: MentionSpans
    ranges: AtomRanges  # empty for a span that can have no entity
    candidates: Candidates
    rules: np.ndarray  # of the aliases that were matched, and 0 for other mentions
    in_longer_name: np.ndarray

    @property
    def is_alias(self) -> np.ndarray:
        return self.spans.kind == MentionKind.ALIAS


class AliasDetector(NamedTuple):
    config: LinkerConfig
    aliases: Aliases

    def detect(
        self,
        atoms: Atoms,
        folded: Atoms,
        annotated: MentionSpans,
        is_searched: np.ndarray,
        tagged_names: MentionSpans,
    ) -> Detected:
        """Where spans overlap, annotated mentions come first, then aliases, dates and tagged names.

        But an alias gives way to a longer date or name around it.
        """
        if self.config.uses("variants"):
            folded = without_fillers(atoms, folded)
        matches, is_variant = self._match(atoms, folded, annotated)
        starts, ends = matches.offsets(atoms)
        matched = MentionSpans.unlinked(atoms.text_at(starts), starts, ends, MentionKind.ALIAS)
        dates = find_dates(atoms) if self.config.linking.dates else MentionSpans.of()
        is_kept = is_searched[matched.text] & ~(
            matched.overlaps(annotated)
            | matched.lies_within(dates)
            | matched.lies_within(tagged_names)
        )
        spans = annotated
        for additions in (matched.where(is_kept), dates, tagged_names):
            spans = MentionSpans.joined([spans, additions.where(~additions.overlaps(spans))])

        def for_spans(values: np.ndarray) -> np.ndarray:
            """Spreads a value for each match over all spans."""
            spread = np.zeros(len(spans.start), values.dtype)
            spread[spans.kind == MentionKind.ALIAS] = values[is_kept]
            return spread

        firsts, lasts = atoms.within(spans.start, spans.end)
        ranges = (firsts, np.where(spans.kind > MentionKind.ALIAS, firsts, lasts))
        candidates = self._candidates(atoms, folded, spans, ranges, for_spans(is_variant))
        in_longer_name = for_spans(self._are_in_longer_names(atoms, matches))
        return Detected(spans, ranges, candidates, for_spans(matches.rule), in_longer_name)

    def _match(
        self, atoms: Atoms, folded: Atoms, annotated: MentionSpans
    ) -> tuple[Matches, np.ndarray]:
        """Also returns which of the matches are variants."""
        annotated_keys = hash_ranges(atoms, *atoms.within(annotated.start, annotated.end)).keys
        linked = np.sort(linked_keys(annotated.text, annotated_keys))
        any_capitals = self.config.any_capitals
        matches = find_aliases(atoms, self.aliases, linked, any_capitals)
        if not self.config.uses("variants"):
            return matches, np.zeros(len(matches.first), np.bool_)
        language = self.config.language
        matches = without_bare_stems(atoms, matches, language)
        variants = find_variants(atoms, folded, matches, self.aliases, language, any_capitals)
        return with_variants(atoms, folded, matches, variants)

    def _candidates(
        self,
        atoms: Atoms,
        folded: Atoms,
        spans: MentionSpans,
        ranges: AtomRanges,
        is_variant: np.ndarray,
    ) -> Candidates:
        """A variant is looked up by its folded atoms, and any other span as it is written."""
        settings = (self.config.linking, self.config.any_capitals)
        firsts, lasts = ranges
        written = (firsts, np.where(is_variant, firsts, lasts))
        candidates = candidates_of(atoms, self.aliases, written, spans.entity, *settings)
        if not is_variant.any():
            return candidates
        firsts, lasts = np.zeros((2, len(is_variant)), np.int64)
        variants = spans.where(is_variant)
        firsts[is_variant], lasts[is_variant] = folded.within(variants.start, variants.end)
        unknown = np.full_like(spans.entity, NO_ENTITY)
        return candidates.merged(
            candidates_of(folded, self.aliases, (firsts, lasts), unknown, *settings)
        )

    def _are_in_longer_names(self, atoms: Atoms, matches: Matches) -> np.ndarray:
        firsts, lasts = matches.first, matches.last
        in_longer_name = are_in_longer_names(atoms, firsts, lasts, matches.rule & FAMILIAR > 0)
        if self.config.any_capitals:  # In a heading, a neighbour's capitals mean nothing.
            in_longer_name &= ~are_in_capitals(atoms, firsts, lasts)
        return in_longer_name
