"""nDCG, recall and MRR as trec_eval defines them. A document's gain is its grade."""

from collections.abc import Mapping, Sequence

import numpy as np

from .labels import Examples, StatisticRows

TOP = 10
DEPTH = 100  # the most documents of a ranking that any score reads
_SCORES = ("ndcg_10", "recall_10", "recall_100", "mrr_10", "ndcg_10_combined")


def ranking_rows(references: Examples, predictions: Examples) -> StatisticRows:
    """A prediction has the ids of its `ranking`, and of that `combined` with BM25."""
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        relevant = reference["relevant"]
        ranks = [rank for rank, id in enumerate(prediction["ranking"], 1) if id in relevant]
        in_top = [rank for rank in ranks if rank <= TOP]
        row = (
            ndcg(prediction["ranking"], relevant),
            len(in_top) / len(relevant),
            sum(rank <= DEPTH for rank in ranks) / len(relevant),
            1 / in_top[0] if in_top else 0,
            ndcg(prediction["combined"], relevant),
        )
        rows.append(row)
    return rows


def ranking_scores(rows: np.ndarray) -> dict[str, float]:
    return dict(zip(_SCORES, rows.mean(axis=0).tolist(), strict=True))


def ndcg(ranking: Sequence[object], relevant: Mapping) -> float:
    ideal = sorted(relevant.values(), reverse=True)
    return _discounted_gain([relevant.get(id, 0) for id in ranking]) / _discounted_gain(ideal)


def _discounted_gain(grades: Sequence[int]) -> float:
    return float(sum(grade / np.log2(rank + 1) for rank, grade in enumerate(grades[:TOP], 1)))
