"""Measures the embedders of a workspace of `recipes/retrieval.yaml`: forgetting, and speed.

    python -m benchmarks.retrieval runs/retrieval-nfcorpus

It prints each model's Spearman correlation on STS-B's test set, and how many of the workspace's
documents it embeds in a second. The rounds of the models are interleaved.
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
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.retrieval.embedders import Embedder, open_embedder

from .language import parser_of

# The baseline's index holds the untouched checkpoint.
MODELS = {"checkpoint": "queries-all-MiniLM-L6-v2", "contrastive": "search", "static": "fast"}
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


def main() -> None:
    parser = parser_of("retrieval", __doc__)
    parser.add_argument("workspace", type=Path)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)
    folders = {label: given.workspace / "models" / name for label, name in MODELS.items()}
    embedders = {
        label: open_embedder({path.name: path for path in folder.iterdir()}, label)
        for label, folder in folders.items()
        if folder.exists()
    }
    documents = islice(read_rows(Workspace(given.workspace), "documents"), DOCUMENTS)
    texts = [document["text"] for document in documents]

    sts = given.data / "eval/classification/stsb/test.csv.gz"
    correlations = {label: sts_correlation(each, sts) for label, each in embedders.items()}
    rounds = [
        {label: documents_per_second(each, texts) for label, each in embedders.items()}
        for _ in range(ROUNDS)
    ]
    for label, correlation in correlations.items():
        speed = median(speeds[label] for speeds in rounds)
        ratio = median(speeds[label] / speeds["checkpoint"] for speeds in rounds)
        print(f"{label}: STS-B {correlation:.1%}, {speed:,.0f} documents/s, {ratio:,.1f} times")


if __name__ == "__main__":
    main()
