"""Chooses among each mention's candidates, by their priors and by the text around it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .....schemas.arrow.knowledge_tables import NO_ENTITY, MentionKind
from .....schemas.config.knowledge import LinkerSettings
from ...kernels.arrays import Ragged, look_up
from ..detection import Detected
from ..spans import MentionSpans
from ..words.atoms import Atoms
from .profiles import Profiles, score_contexts

CONTEXT_WEIGHT = 0.25  # Words are not independent, so their summed evidence is discounted.
CONTEXT_BASELINE = 0.5  # The context gives any candidate this much, so "no entity" gets it too.
COHERENCE_BONUS = 2.0  # added to the logit of an entity that the same text surely mentions
NAME_PART_PROBABILITY = 0.4  # that a familiar word beside another capital is a name of its own

# Given texts, mentions in them and their candidates, returns a logit for each candidate.
Reranker = Callable[[pa.Array, MentionSpans, Ragged], np.ndarray]


class Disambiguator(NamedTuple):
    settings: LinkerSettings
    profiles: Profiles
    reranker: Reranker | None

    def choose(
        self, texts: pa.Array, atoms: Atoms, detected: Detected
    ) -> tuple[MentionSpans, np.ndarray]:
        """Takes a softmax over each alias's candidates and "no entity", and links the best.

        Returns the spans with their entities, and the confidence of each.
        """
        spans, _, candidates, _, in_longer_name = detected
        offsets, entities = candidates.entities
        has_candidates = candidates.entities.lengths > 0
        owners = candidates.mention_indices()
        count = len(spans.start)
        nil_priors = (1 - np.bincount(owners, candidates.priors, count)).clip(1e-9)

        logits = np.log(candidates.priors, dtype=np.float64)
        is_mentioned_elsewhere = np.zeros(len(entities), np.bool_)
        if self.settings.rerank != "prior":
            has_rivals = (candidates.entities.lengths > 1) | (nil_priors > 0.01)
            is_ambiguous = detected.is_alias & has_rivals
            if self.reranker:
                logits += _reranker_logits(self.reranker, texts, atoms, detected)
            else:
                logits += _context_logits(self.profiles, atoms, detected, is_ambiguous)
            is_mentioned_elsewhere = _mentioned_elsewhere(detected, is_ambiguous | in_longer_name)
            logits[is_mentioned_elsewhere] += COHERENCE_BONUS

        max_logits = row_maxima(logits, offsets)
        totals = np.bincount(owners, np.exp(logits - max_logits[owners]), count)
        confidence = np.where(has_candidates, 1 / (totals + nil_priors * np.exp(-max_logits)), 0)

        # These are reversed so that the first of equally good candidates is written last.
        winners = np.flatnonzero(logits == max_logits[owners])[::-1]
        best_entities = np.full(count, NO_ENTITY)
        best_entities[owners[winners]] = entities[winners]
        is_doubtful = in_longer_name.copy()
        is_doubtful[owners[winners[is_mentioned_elsewhere[winners]]]] = False
        confidence[is_doubtful] *= NAME_PART_PROBABILITY

        is_alias = detected.is_alias
        is_confident = confidence >= self.settings.min_confidence - 1e-5
        is_linked = is_alias & has_candidates & is_confident
        unlinked_kinds = np.where(has_candidates, MentionKind.UNSURE, MentionKind.NAME)
        chosen = spans._replace(
            entity=np.where(is_linked, best_entities, spans.entity),
            kind=np.where(is_alias & ~is_linked, unlinked_kinds, spans.kind),
        )
        return chosen, np.where(is_alias, confidence, 1).astype(np.float32)


def _reranker_logits(
    reranker: Reranker, texts: pa.Array, atoms: Atoms, detected: Detected
) -> np.ndarray:
    """The reranker sees only the aliases with several candidates. Other candidates get 0."""
    entities = detected.candidates.entities
    is_reranked = detected.is_alias & (entities.lengths > 1)
    spans = detected.spans.shifted(-atoms.firsts).where(is_reranked)
    reranked_entities = Ragged.of(entities.as_lists().filter(is_reranked))
    logits = np.zeros(len(entities.values))
    logits[is_reranked.repeat(entities.lengths)] = reranker(texts, spans, reranked_entities)
    return logits


def _context_logits(
    profiles: Profiles, atoms: Atoms, detected: Detected, is_ambiguous: np.ndarray
) -> np.ndarray:
    entities = detected.candidates.entities
    scores = CONTEXT_WEIGHT * score_contexts(
        atoms, profiles, detected.spans.text, detected.ranges, entities, is_ambiguous
    )
    baselines = np.minimum(CONTEXT_BASELINE, row_maxima(scores, entities.offsets))
    return scores - baselines[detected.candidates.mention_indices()]


def _mentioned_elsewhere(detected: Detected, is_uncertain: np.ndarray) -> np.ndarray:
    """Flags each candidate of an uncertain mention that a certain one in the same text names."""
    spans = detected.spans
    entities = detected.candidates.entities.values
    owners = detected.candidates.mention_indices()
    text_and_entity = spans.text[owners] << 32 | entities

    of_uncertain = is_uncertain[owners]
    is_certain = (detected.is_alias[owners] & ~of_uncertain) | (entities == spans.entity[owners])
    _, is_named = look_up(np.unique(text_and_entity[is_certain]), text_and_entity[of_uncertain])
    flags = np.zeros(len(entities), np.bool_)
    flags[of_uncertain] = is_named
    return flags


def row_maxima(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """An empty row gets 0."""
    maxima = np.zeros(len(offsets) - 1)
    filled = np.flatnonzero(np.diff(offsets))
    if len(filled):
        maxima[filled] = np.maximum.reduceat(values, offsets[filled])
    return maxima
