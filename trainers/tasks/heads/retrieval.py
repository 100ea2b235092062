"""Ranks a task's documents with the model as it is, so the result is an index."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.splits import DOCUMENTS
from ...job import Job
from ...neural.devices import choose_device
from ...retrieval.embedders import open_embedder
from ...retrieval.index import Ranker, SearchIndex
from ..backbones import Backbone
from ..files import INDEXED_DOCUMENTS, INDEXED_VECTORS
from ..head import HeadSetup, Item, TaskHead
from ..metrics.rankings import DEPTH, TOP


class Retriever(TaskHead):
    measure = "rankings"

    def __init__(self, setup: HeadSetup):
        super().__init__(setup)
        self.document_ids, texts = _read_documents(setup.files[INDEXED_DOCUMENTS])
        self.index = SearchIndex(
            embedder=open_embedder(setup.source.files, setup.source.name),
            texts=texts,
            vectors=np.load(setup.files[INDEXED_VECTORS], mmap_mode="r"),
            language=self.settings.language,
        )

    @classmethod
    def build_files(cls, job: Job[Any], examples: Sequence[Example], folder: Path) -> None:
        documents = job.inputs["labels"].parts[0].files[DOCUMENTS].local()
        shutil.copyfile(documents, folder / INDEXED_DOCUMENTS)
        files = job.inputs["init"].local_files()
        embedder = open_embedder(files, job.settings.init, choose_device(job.compute, 1))
        _, texts = _read_documents(documents)
        np.save(folder / INDEXED_VECTORS, embedder.search_vectors(texts, "document"))

    def build_backbone(self, lstm_layers: int, extra_width: int) -> Backbone:
        return Backbone()

    def items(self, examples: Sequence[Example], training: bool) -> list[Item]:
        return [Item(size=len(example["text"]), inputs=example["text"]) for example in examples]

    def answer(self, items: Sequence[Item]) -> list[Example]:
        queries = [item.inputs for item in items]
        alone = self._ranked_ids(queries, DEPTH, "model")
        with_bm25 = self._ranked_ids(queries, TOP, "combined")
        return [
            {"ranking": ranking, "combined": combined}
            for ranking, combined in zip(alone, with_bm25, strict=True)
        ]

    def trivial(self, train: Sequence[Example], examples: Sequence[Example]) -> list[Example]:
        rankings = self._ranked_ids([example["text"] for example in examples], DEPTH, "bm25")
        return [{"ranking": ranking, "combined": ranking} for ranking in rankings]

    def _ranked_ids(self, queries: Sequence[str], count: int, ranker: Ranker) -> list[list[str]]:
        rankings = self.index.rank(queries, count, ranker)
        return [[self.document_ids[row] for row in ranking.documents] for ranking in rankings]


def _read_documents(path: Path) -> tuple[list[str], list[str]]:
    records = list(map(orjson.loads, path.read_bytes().splitlines()))
    return [record["id"] for record in records], [record["text"] for record in records]
