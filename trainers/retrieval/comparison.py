"""Compares an embedder with its start: on the tasks' dev queries, or else on held-out passages."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...schemas.methods.retrieval import EmbedderSettings
from ...transforms.text.labelled.files import Example
from ...transforms.text.labelled.splits import DOCUMENTS, load_records
from ...transforms.text.retrieval.bm25 import Bm25
from ..gate.gains import HeldOutGain, PairedLosses, held_out_gain
from ..gate.search import MIN_PASSAGES, cloze_errors
from ..job import Job
from ..tasks.metrics.rankings import TOP, ndcg
from .embedders import Embedder
from .index import SearchIndex, best_first
from .passages import held_out_passages, task_labels

MIN_QUERIES = 20
MAX_QUERIES = 500
RIVALS = 1_000  # the documents that are ranked beside the relevant ones


class StartComparison:
    def __init__(self, job: Job[EmbedderSettings], start: Embedder):
        language = str(job.settings.language)
        tasks = [
            _DevQueries.pooled(examples, load_records(labels, DOCUMENTS), language)
            for labels in task_labels(job)
            if len(examples := load_records(labels, "dev")[:MAX_QUERIES]) >= MIN_QUERIES
        ]
        self._errors: Callable[[Embedder], np.ndarray]
        if tasks:
            self._errors = lambda model: np.concatenate([task.errors(model) for task in tasks])
            self._measure, self._unit = "search error (1 - nDCG@10)", "dev queries"
        else:
            self._errors = partial(cloze_errors, texts=held_out_passages(job))
            self._measure, self._unit = "search error (1 - MRR)", "passages"
        self._start_errors = self._errors(start)

    def gain_of(self, embedder: Embedder) -> HeldOutGain | None:
        """Returns None if too little is held out."""
        before = self._start_errors
        if len(before) < MIN_PASSAGES:
            return None
        losses = PairedLosses(self._errors(embedder), before, np.ones(len(before)), self._unit)
        return held_out_gain(losses, "start", self._measure)


class _DevQueries(NamedTuple):
    examples: list[Example]
    documents: dict[str, str]
    language: str

    @classmethod
    def pooled(
        cls, examples: list[Example], records: list[Example], language: str
    ) -> "_DevQueries":
        """It keeps only the relevant documents and BM25's best, so that few must be embedded."""
        bm25 = Bm25([record["text"] for record in records], language)
        ids = {id for example in examples for id in example["relevant"]}
        for example in examples:
            rivals = best_first(bm25.scores([example["text"]])[0], RIVALS // len(examples))
            ids.update(records[row]["id"] for row in rivals)
        documents = {record["id"]: record["text"] for record in records if record["id"] in ids}
        return cls(examples, documents, language)

    def errors(self, embedder: Embedder) -> np.ndarray:
        ids, texts = list(self.documents), list(self.documents.values())
        vectors = embedder.search_vectors(texts, "document")
        index = SearchIndex(embedder, texts, vectors, self.language)
        rankings = index.rank([example["text"] for example in self.examples], TOP, "model")
        scores = [
            ndcg([ids[row] for row in ranking.documents], example["relevant"])
            for ranking, example in zip(rankings, self.examples, strict=True)
        ]
        return 1 - np.array(scores)
