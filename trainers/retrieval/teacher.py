"""The scores that an embedder learns from: those of its starting model, combined with BM25."""

from collections.abc import Sequence

import numpy as np

from ...schemas.methods.retrieval import EmbedderSettings
from ...transforms.text.retrieval.bm25 import Bm25
from ..encoders.sentences import SentenceEmbedder
from ..hub import embedder as embedder_files
from ..job import Job
from .index import combined, shares_of_best

BM25_RANGE = 0.5  # what the best passage gets over the worst, where BM25 teaches alone
REMEMBERED_QUERIES = 1 << 17


class Teacher:
    """Its scores are on the scale of cosines. A plain encoder has nothing to add to BM25's."""

    def __init__(self, job: Job[EmbedderSettings], init: SentenceEmbedder, passages: Sequence[str]):
        self._init = init
        self._bm25 = Bm25(passages, str(job.settings.language))
        self._query_vectors: dict[str, np.ndarray] = {}
        self.passage_vectors: np.ndarray | None = None
        self.scale = 1.0  # which brings an embedder's vectors to a mean length of 1
        if embedder_files.FILE in job.inputs["init"].local_files():
            workers = job.process_group
            share = slice(workers.rank, None, workers.size)
            vectors = np.zeros((len(passages), init.config.vector_width), np.float32)
            vectors[share] = init.search_vectors(passages[share], "document")
            workers.all_reduce(vectors)
            self.scale = 1 / float(np.linalg.norm(vectors, axis=1).mean())
            self.passage_vectors = self.scale * vectors

    def scores(self, queries: Sequence[str]) -> np.ndarray:
        """[query, passage]"""
        bm25 = self._bm25.scores(queries)
        if self.passage_vectors is None:
            return BM25_RANGE * shares_of_best(bm25)
        return combined(self._vectors_of(queries) @ self.passage_vectors.T, bm25)

    def _vectors_of(self, queries: Sequence[str]) -> np.ndarray:
        known = self._query_vectors
        if len(known) > REMEMBERED_QUERIES:
            known.clear()
        new = [query for query in dict.fromkeys(queries) if query not in known]
        known.update(zip(new, self._init.search_vectors(new, "query"), strict=True))
        return self.scale * np.stack([known[query] for query in queries])
