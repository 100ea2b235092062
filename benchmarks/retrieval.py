"""Measures every embedder that a workspace of `recipes/retrieval.yaml` has scored.

    python -m benchmarks.retrieval runs/retrieval-nfcorpus

Beside each one's nDCG@10, it prints the check that needs no labels, and its Spearman correlation
on STS-B's test set. Then it times the static embedder and the checkpoint, in interleaved rounds.
"""

import csv
import gzip
import time
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np
import torch
from scipy.stats import spearmanr

from textmill.flows.show.rows import read_rows
from textmill.schemas.storage.atomic import read_json
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.gate.search import cloze_errors
from textmill.trainers.retrieval.embedders import Embedder, open_embedder
from textmill.trainers.tasks.files import INDEXED_VECTORS

from .language import parser_of

CHECKPOINT = "queries-all-MiniLM-L6-v2"  # An index holds the model that made it.
STATIC = "queries-fast"
DOCUMENTS = 100
ROUNDS = 3


def sts_correlation(embedder: Embedder, path: Path) -> float:
    with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
        first, second, ratings = zip(*csv.reader(file), strict=True)
    cosines = np.einsum("ij,ij->i", embedder.embed(first), embedder.embed(second))
    return spearmanr(cosines, np.array(ratings, float))[0]


def documents_per_second(embedder: Embedder, texts: list[str]) -> float:
    started = time.perf_counter()
    embedder.embed(texts)
    return len(texts) / (time.perf_counter() - started)


def held_out_passages(workspace: Workspace) -> list[str]:
    rows = read_rows(workspace, "search_pairs")
    return list(dict.fromkeys(row["passage"] for row in rows if row["split"] == "validation"))


def print_speeds(static: Embedder, checkpoint: Embedder, texts: list[str]) -> None:
    rounds = [
        (documents_per_second(static, texts), documents_per_second(checkpoint, texts))
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(median, zip(*rounds, strict=True))
    ratio = median(first / second for first, second in rounds)
    print(f"{ours:,.0f} documents/s beside the checkpoint's {theirs:,.0f}: {ratio:,.0f} times")


def main() -> None:
    parser = parser_of("retrieval", __doc__)
    parser.add_argument("workspace", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    workspace = Workspace(given.workspace)
    passages = held_out_passages(workspace)
    sts = given.data / "eval/classification/stsb/test.csv.gz"

    embedders = {}
    for index in sorted(given.workspace.glob(f"models/*/{INDEXED_VECTORS}")):
        folder, name = index.parent, index.parent.name
        embedders[name] = open_embedder({path.name: path for path in folder.iterdir()}, name)
        scores = read_json(folder / "metrics.json")["test"]
        print(
            f"{name}: nDCG@10 {scores['ndcg_10']:.1%}, with BM25 {scores['ndcg_10_combined']:.1%}, "
            f"held-out MRR {1 - cloze_errors(embedders[name], passages).mean():.1%}, "
            f"STS-B {sts_correlation(embedders[name], sts):.1%}"
        )
    if STATIC in embedders:
        texts = [row["text"] for row in islice(read_rows(workspace, "documents"), DOCUMENTS)]
        print_speeds(embedders[STATIC], embedders[CHECKPOINT], texts)


if __name__ == "__main__":
    main()
