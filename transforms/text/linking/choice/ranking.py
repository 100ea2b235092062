"""Ranks the entities that a given span may name, even if no alias equals it.

A candidate's logit is a weighted sum of `FEATURES`. Labelled mentions add to the names, and the
weights can be fitted to them.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...kernels.arrays import Ragged, numbers
from ...knowledge.base import KnowledgeBase
from ..config import LinkerConfig
from ..table.aliases import AliasStyle
from .disambiguation import row_maxima
from .nearest import Encoded, NameIndex, NameList, NameVectors, Trigrams, plain_names

# The default weight of each feature.
FEATURES = {
    "spelling": 4.0,  # the similarity of the nearest name, by character trigrams
    "meaning": 7.0,  # the same by the name encoder
    "is_alias": 2.5,  # whether a name has the same words
    "preferred_name": 3.0,  # the similarity of the entity's first name
    "generality": 0.2,  # the logarithm of 1 + its number of children
    "labelled_spelling": 0.0,  # as above, among the entity's labelled mentions
    "labelled_meaning": 0.0,
    "labelled_uses": 0.0,  # the logarithm of 1 + the documents that label these words with it
    "labelled_documents": 0.0,  # the same for any words
    "is_general_guess": -3.0,  # whether it is an encyclopedia's, and no name has the same words
    "alias_confidence": 1.0,  # of the alias matcher's link to it, at this span
    "is_in_document": 1.5,  # whether other words of the document surely name it
    "is_relative": 0.7,  # whether they name its parent or its child
}
NIL_LOGIT = 9.0  # of "no entity": that of a candidate whose similarities are all about 0.65
TABLE_CANDIDATES = 12
LABELLED_CANDIDATES = 6
MIN_LISTED = 3  # So many candidates are listed, however unlikely.
MIN_SIMILARITY = 0.35  # A name that is further away is no candidate.
SAME = 0.999
MAX_CELLS = 1 << 23  # of a matrix of similarities
_IS_ALIAS = list(FEATURES).index("is_alias")


# For a document and an entity, the plain names among the spans that surely mean that entity.
_Naming = dict[tuple[int, int], set[int]]


class Query(NamedTuple):
    """A span to rank."""

    document: int
    name: str  # its text, with the document's abbreviations spelled out
    alias_entity: int = -1  # what the alias matcher links the same span to
    alias_confidence: float = 0.0


class CandidateFeatures(NamedTuple):
    entities: Ragged  # for each query
    features: np.ndarray  # [candidate, feature]


class Ranking(NamedTuple):
    entities: Ragged  # for each query, the likeliest first
    probabilities: np.ndarray  # what they leave of 1 is for no entity


class Ranker:
    def __init__(
        self,
        base: KnowledgeBase,
        config: LinkerConfig,
        parents: pa.Table | None,
        encoder: NameVectors | None = None,
    ):
        """`parents` has rows of `PARENTS`."""
        self._config = config
        self._encoder = encoder
        names = NameList.of_table(base, config)
        self._trigrams = Trigrams(names.plain)
        self.table = NameIndex(names, self._trigrams, encoder)
        self.weights = np.array(list(FEATURES.values()))
        self.nil_logit = NIL_LOGIT
        self.remember(names.none())

        scope = config.linking.scope
        styles = [AliasStyle.of(block, np.arange(len(block)), scope) for block in base.blocks]
        self._is_general = np.concatenate([style.is_general for style in styles])
        children = parent_of_child = np.zeros(0, np.int64)
        if parents:
            children, parent_of_child = numbers(parents, "child"), numbers(parents, "parent")
        self._generality = np.log1p(np.bincount(parent_of_child, minlength=len(base)))
        self._parents: dict[int, list[int]] = {}
        for child, parent in zip(children.tolist(), parent_of_child.tolist(), strict=True):
            self._parents.setdefault(child, []).append(parent)

    def remember(self, labelled: NameList) -> None:
        """Takes the labelled mentions as further names, in place of any earlier ones."""
        self.labelled = NameIndex(labelled, self._trigrams, self._encoder)

    def rank(self, queries: Sequence[Query]) -> Ranking:
        (offsets, entities), features = self.features(queries)
        owners = np.arange(len(queries)).repeat(np.diff(offsets))
        logits = features @ self.weights
        highest = np.maximum(row_maxima(logits, offsets), self.nil_logit)
        odds = np.exp(logits - highest[owners])
        totals = np.bincount(owners, odds, len(queries)) + np.exp(self.nil_logit - highest)
        order = np.lexsort((-logits, owners))
        probabilities = (odds / totals[owners])[order].astype(np.float32)
        ranks = np.arange(len(owners)) - offsets[owners]
        settings = self._config.linking
        is_kept = (ranks < MIN_LISTED) | (probabilities >= settings.min_prior)
        is_kept &= ranks < settings.candidates
        ranked = Ragged(offsets, entities[order].astype(np.int32))
        return Ranking(ranked.where(is_kept), probabilities[is_kept])

    def features(self, queries: Sequence[Query]) -> CandidateFeatures:
        names = pa.array([query.name for query in queries], pa.large_string())
        plain = plain_names(names, self._config).dictionary_encode()
        name_ids = plain.indices.to_pylist()
        suggested = defaultdict(set)
        for query, name in zip(queries, name_ids, strict=True):
            if query.alias_entity >= 0:
                suggested[name].add(query.alias_entity)
        by_name = self._name_features(plain.dictionary, suggested)

        named: _Naming = defaultdict(set)
        parents_of_named: _Naming = defaultdict(set)
        for query, name in zip(queries, name_ids, strict=True):
            entities, features, _ = by_name[name]
            if len(exact := entities[features[:, _IS_ALIAS] > 0].tolist()) == 1:
                named[query.document, exact[0]].add(name)
                for parent in self._parents.get(exact[0], ()):
                    parents_of_named[query.document, parent].add(name)

        all_entities = [np.zeros(0, np.int64)]
        all_features = [np.zeros((0, len(FEATURES)))]
        for query, name in zip(queries, name_ids, strict=True):
            entities, features, is_near = by_name[name]
            is_kept = is_near | (entities == query.alias_entity)
            context = [
                self._context_features(query, name, entity, named, parents_of_named)
                for entity in entities[is_kept].tolist()
            ]
            all_entities.append(entities[is_kept])
            all_features.append(np.hstack([features[is_kept], np.reshape(context, (-1, 3))]))
        offsets = np.cumsum([len(entities) for entities in all_entities])
        return CandidateFeatures(
            Ragged(offsets, np.concatenate(all_entities)), np.concatenate(all_features)
        )

    def _name_features(
        self, plain: pa.Array, suggested: Mapping[int, set[int]]
    ) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each name: its candidates, their features, and which of them are near it."""
        results = []
        block_size = max(1, MAX_CELLS // max(1, len(self.table)))
        for first in range(0, len(plain), block_size):
            encoded = Encoded.of(plain[first : first + block_size], self._trigrams, self._encoder)
            rows = zip(
                *self.table.similarities(encoded), *self.labelled.similarities(encoded), strict=True
            )
            for name, similarities in enumerate(rows, first):
                results.append(self._candidates(similarities, suggested.get(name, set())))
        return results

    def _candidates(
        self, similarities: tuple[np.ndarray, ...], suggested: set[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        spelling, meaning, labelled_spelling, labelled_meaning = similarities
        nearest = np.union1d(
            self.table.nearest_entities(spelling + meaning, TABLE_CANDIDATES),
            self.labelled.nearest_entities(
                labelled_spelling + labelled_meaning, LABELLED_CANDIDATES
            ),
        )
        entities = np.union1d(nearest, np.array(list(suggested), np.int64))
        offsets, names = self.table.rows_of(entities)
        labelled_offsets, labelled = self.labelled.rows_of(entities)
        owners = np.arange(len(entities)).repeat(np.diff(labelled_offsets))
        documents = self.labelled.names.uses[labelled]
        uses = np.where(labelled_spelling[labelled] > SAME, documents, 0)

        best_spelling = row_maxima(spelling[names], offsets)
        best_meaning = row_maxima(meaning[names], offsets)
        best_labelled_spelling = row_maxima(labelled_spelling[labelled], labelled_offsets)
        best_labelled_meaning = row_maxima(labelled_meaning[labelled], labelled_offsets)
        is_alias = best_spelling > SAME
        columns = [
            best_spelling,
            best_meaning,
            is_alias,
            np.append(meaning[names], 0)[offsets[:-1]],
            self._generality[entities],
            best_labelled_spelling,
            best_labelled_meaning,
            np.log1p(np.bincount(owners, uses, len(entities))),
            np.log1p(np.bincount(owners, documents, len(entities))),
            self._is_general[entities] & ~is_alias,
        ]
        best = np.maximum(
            best_spelling + best_meaning, best_labelled_spelling + best_labelled_meaning
        )
        is_near = np.isin(entities, nearest) & (best / 2 >= MIN_SIMILARITY)
        return entities, np.stack(columns, axis=1), is_near

    def _context_features(
        self, query: Query, name: int, entity: int, named: _Naming, parents_of_named: _Naming
    ) -> tuple[float, bool, bool]:
        """The last three `FEATURES`."""

        def by_another_name(naming: _Naming, entity: int) -> bool:
            return any(other != name for other in naming.get((query.document, entity), ()))

        is_child = any(by_another_name(named, parent) for parent in self._parents.get(entity, ()))
        return (
            query.alias_confidence if entity == query.alias_entity else 0,
            by_another_name(named, entity),
            is_child or by_another_name(parents_of_named, entity),
        )
