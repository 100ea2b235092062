"""A linker that adds a trained ranking, and perhaps a mention detector, to the alias matcher."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa
import torch

from ....schemas.arrow.knowledge_tables import MentionKind
from ....schemas.workspace.artifacts import Part
from ....transforms.text.kernels.arrays import Ragged, column, numbers
from ....transforms.text.linking.linker import Linker
from ....transforms.text.linking.matches.longer_names import Neighbours
from ....transforms.text.linking.spans import MentionSpans, in_reading_order, with_spans
from ....transforms.text.linking.table.listing import folded_keys_of
from ....transforms.text.linking.words.atoms import Atoms
from ....transforms.text.linking.words.folding import concatenated
from .ranker_files import read_ranker

# Without labels, a link that no alias supports needs this much. Lower ones are wrong too often.
MIN_GUESS_CONFIDENCE = 0.75


class Detector(Protocol):
    overrules_aliases: (
        bool  # One that has learned only from the aliases' links may just add to them.
    )
    min_confidence: float | None  # in place of the alias matcher's

    def detect(
        self, texts: pa.Array, atoms: Atoms, matched: MentionSpans
    ) -> tuple[MentionSpans, np.ndarray]:
        """Returns mentions in order and their probabilities. Offsets count through all texts."""
        ...


class TrainedLinker(Linker):
    def __init__(self, part: Part, files: Mapping[str, Path], device: torch.device):
        super().__init__(part)
        self.detector: Detector | None = None
        # The files are read now, since those of a model in a bucket are only a temporary copy.
        self.ranker = read_ranker(self, files, device)

    def find(
        self,
        texts: pa.Array,
        annotated: MentionSpans | None = None,
        is_searched: np.ndarray | None = None,
        tagged_names: MentionSpans | None = None,
    ) -> pa.Table:
        """The detector's mentions replace or extend the aliases' matches, and all are ranked."""
        matched = super().find(texts, annotated, is_searched, tagged_names)
        if is_searched is None:
            is_searched = np.ones(len(texts), np.bool_)
        atoms = self.atoms_of(texts, annotated)
        found = MentionSpans.of(matched).shifted(atoms.firsts)
        is_given = found.overlaps((annotated or MentionSpans.of()).shifted(atoms.firsts))
        spans, probabilities = self._open_spans(texts, atoms, found)
        is_open = is_searched[spans.text] & ~spans.overlaps(found.where(is_given))
        is_open &= ~self._are_banned(texts, spans)
        spans = spans.where(is_open)

        ranked = self.rank(texts, spans.shifted(-atoms.firsts), matched, probabilities[is_open])
        ranked = with_spans(ranked, MentionSpans.of(ranked).shifted(atoms.firsts))
        matched = with_spans(matched, found)
        if self.detector and self.detector.overrules_aliases:
            is_match = (found.kind == MentionKind.ALIAS) | (found.kind == MentionKind.UNSURE)
            linked = _replacing(matched.filter(is_given | ~is_match), ranked)
            linked = self.add_abbreviations(linked, texts, atoms, is_searched)
        else:
            linked = _replacing(matched, ranked.filter(_are_new_links(ranked, matched)))
        return with_spans(linked, MentionSpans.of(linked).shifted(-atoms.firsts))

    @property
    def min_confidence(self) -> float:
        if self.detector and self.detector.min_confidence is not None:
            return self.detector.min_confidence
        return super().min_confidence

    def _are_banned(self, texts: pa.Array, spans: MentionSpans) -> np.ndarray:
        banned = folded_keys_of(self.terms.linking.never_link, self.terms)
        if not len(banned):
            return np.zeros(len(spans.start), np.bool_)
        text = concatenated(texts)
        names = [text[start:end] for _, start, end in spans.tuples()]
        return np.isin(folded_keys_of(names, self.terms), banned)

    def _open_spans(
        self, texts: pa.Array, atoms: Atoms, found: MentionSpans
    ) -> tuple[MentionSpans, np.ndarray]:
        """The spans to rank, and the probability that each is a mention."""
        unsure = found.where(found.kind == MentionKind.UNSURE)
        if not self.detector:
            return unsure, np.ones(len(unsure.start))
        spans, probabilities = self.detector.detect(texts, atoms, found)
        if self.detector.overrules_aliases:
            neighbours = Neighbours(atoms, atoms.key, spans, self.terms.language)
            neighbours.add_negations(np.arange(len(spans.start)))
            return neighbours.spans(), probabilities
        # A single word that no alias matches is seldom a mention, whatever such a detector says.
        firsts, lasts = atoms.within(spans.start, spans.end)
        is_new = (lasts - firsts > 1) & ~spans.overlaps(found)
        spans = MentionSpans.joined([spans.where(is_new), unsure])
        certainty = np.ones(len(spans.start))
        certainty[~spans.overlaps(unsure)] = probabilities[is_new]
        return spans, certainty


def _replacing(linked: pa.Table, additions: pa.Table) -> pa.Table:
    """The additions, and the other rows that none of them overlaps."""
    is_kept = ~MentionSpans.of(linked).overlaps(MentionSpans.of(additions))
    return in_reading_order([linked.filter(is_kept), additions])


def _are_new_links(ranked: pa.Table, matched: pa.Table) -> np.ndarray:
    """Whether each row is sure of an entity that the matcher has not weighed at that place.

    A longer name is always near the name within it, and yet is not to be taken for it.
    """
    candidates = Ragged.of(column(matched, "candidates"))
    weighed = numbers(matched, "char_start").repeat(candidates.lengths) << 32 | candidates.values
    entities = numbers(ranked, "entity")
    is_sure = (entities >= 0) & (numbers(ranked, "confidence") >= MIN_GUESS_CONFIDENCE)
    return is_sure & ~np.isin(numbers(ranked, "char_start") << 32 | entities, weighed)
