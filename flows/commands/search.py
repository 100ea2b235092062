"""`textmill search`: tries an embedder on its workspace's documents, or on those of a task."""

import sys
from typing import NamedTuple

import numpy as np

from ...schemas.arrow.tables import Split, document_names
from ...schemas.errors import TextmillError
from ...schemas.storage import cache
from ...schemas.storage.atomic import atomic_write, read_json
from ...schemas.storage.paths import Location, local_copy, locate
from ...schemas.workspace.artifacts import MANIFEST, Manifest, fingerprint
from ...schemas.workspace.versions import find_model
from ...schemas.workspace.workspace import Workspace
from ...trainers.integrity import require_intact
from ...trainers.loading import load
from ...trainers.retrieval.embedders import Embedder, open_embedder
from ...trainers.retrieval.index import Ranker, SearchIndex
from ...transforms.text.kernels.arrays import numbers
from ...transforms.text.retrieval.passages import Passage
from ...transforms.text.tokenizers.tokenizer import require_unicode
from ..cli.row_printing import print_rows
from ..report.task_comparison import tuned_from
from ..report.task_formatting import Metrics, is_retrieval

MAX_DOCUMENTS = 1_000_000


class _Searchable(NamedTuple):
    ids: list[str]
    documents: SearchIndex
    task_metrics: Metrics | None  # of a retrieval task that has scored the model


def print_search(path: str, query: str, count: int, with_bm25: bool | None, as_json: bool) -> None:
    """If `with_bm25` is None, BM25 takes part unless a task has found the model better alone."""
    require_unicode(query)
    if not query.strip():
        raise TextmillError("The query is empty.")
    ids, index, task_metrics = _open(path)
    if with_bm25 is None:
        with_bm25 = not task_metrics or _gains_from_bm25(task_metrics)
    ranker: Ranker = "combined" if with_bm25 else "model"
    [(rows, scores)] = index.rank([query], count, ranker)

    print(f"Ranked by the model {'and BM25' if with_bm25 else 'alone'}.", file=sys.stderr)
    results = (
        {"id": ids[row], "score": round(score, 3), "text": index.texts[row]}
        for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
    )
    print_rows(results, as_json)


def _gains_from_bm25(metrics: Metrics) -> bool:
    scores = metrics.get("dev") or metrics["test"]
    return scores["ndcg_10_combined"] > scores["ndcg_10"]


def _open(path: str) -> _Searchable:
    folder = find_model(path)
    about = read_json(folder / "model.json")
    if about["method"] == "retrieval":
        head = load(path).head
        return _Searchable(head.document_ids, head.index, read_json(folder / "metrics.json"))
    if about["kind"] != "embedder":
        raise TextmillError(
            f"{path} is a {about['method']} model. This command is for contrastive, static, and "
            "the models of a retrieval task."
        )
    with local_copy(folder) as files:
        require_intact(files, path)
        embedder = open_embedder({file.name: file for file in files.iterdir()}, path)
    workspace = Workspace.existing(locate(path).parent.parent)
    ids, texts, vectors = _embedded_documents(workspace, folder, embedder)
    scored = (read_json(task / "metrics.json") for _, task in tuned_from(folder))
    index = SearchIndex(embedder, texts, vectors, about["language"])
    return _Searchable(ids, index, next(filter(is_retrieval, scored), None))


def _embedded_documents(
    workspace: Workspace, model: Location, embedder: Embedder
) -> tuple[list[str], list[str], np.ndarray]:
    """The vectors of each partition are cached, so only new text is embedded again."""
    documents = workspace.manifest(workspace.record("documents").path)
    total = sum(documents.counters.get(split, 0) for split in ("train", "validation", "test"))
    if not 0 < total <= MAX_DOCUMENTS:
        raise TextmillError(
            f"The workspace has {total:,} documents, and this command searches from 1 to "
            f"{MAX_DOCUMENTS:,}. For more, put the model's vectors into a search engine."
        )
    weights = Manifest.read(model / MANIFEST)
    assert weights
    ids, texts, vectors = [], [], []
    for part in documents.parts_with("selection"):
        kept = part.table("documents").filter(
            numbers(part.table("selection"), "split") <= Split.TEST
        )
        titled = zip(kept["title"].to_pylist(), kept["text"].to_pylist(), strict=True)
        new_texts = [Passage(title or "", text, start=0).text for title, text in titled]
        entry = cache.entry_path(fingerprint(weights.content, part.only("documents", "selection")))
        if not entry.exists():
            print(f"Embedding {len(kept):,} documents, which is done once.", file=sys.stderr)
            cache.evict_if_full()
            with atomic_write(entry, sync=False) as temporary, temporary.open("wb") as file:
                np.save(file, embedder.search_vectors(new_texts, "document"))
        ids += document_names(kept).to_pylist()
        texts += new_texts
        vectors.append(np.load(entry))
    return ids, texts, np.concatenate(vectors)
