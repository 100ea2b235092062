"""Ranks documents for a query: by an embedder's vectors, by BM25, or by the two combined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ...transforms.text.retrieval.bm25 import Bm25
from .embedders import Embedder

Ranker = Literal["model", "bm25", "combined"]
BM25_WEIGHT = 0.6
SCORES_AT_ONCE = 1 << 24


class SearchResult(NamedTuple):
    """The best comes first."""

    documents: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class SearchIndex:
    """Every query is compared with every document."""

    embedder: Embedder
    texts: Sequence[str]
    vectors: np.ndarray  # [document, width], from that embedder
    language: str

    def rank(self, queries: Sequence[str], count: int, ranker: Ranker) -> Iterator[SearchResult]:
        """BM25 alone lists only documents that share a term with the query."""
        block_size = max(1, SCORES_AT_ONCE // len(self.texts))
        for start in range(0, len(queries), block_size):
            for scores in self._scores(queries[start : start + block_size], ranker):
                documents = best_first(scores, count)
                if ranker == "bm25":
                    documents = documents[scores[documents] > 0]
                yield SearchResult(documents, scores[documents])

    @cached_property
    def bm25(self) -> Bm25:
        return Bm25(self.texts, self.language)

    def _scores(self, queries: Sequence[str], ranker: Ranker) -> np.ndarray:
        if ranker == "bm25":
            return self.bm25.scores(queries)
        similarities = self.embedder.search_vectors(queries, "query") @ self.vectors.T
        if ranker == "model":
            return similarities
        return combined(similarities, self.bm25.scores(queries))


def combined(similarities: np.ndarray, bm25: np.ndarray) -> np.ndarray:
    """Adds BM25's scores, scaled to the range of each query's similarities (Bruch et al. 2023)."""
    ranges = np.ptp(similarities, axis=1, keepdims=True)
    return similarities + BM25_WEIGHT * ranges * shares_of_best(bm25)


def shares_of_best(scores: np.ndarray) -> np.ndarray:
    return scores / scores.max(axis=1, keepdims=True).clip(min=1e-9)


def best_first(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores. Of equal scores, the earlier comes first."""
    lowest = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    candidates = np.flatnonzero(scores >= lowest)
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]
