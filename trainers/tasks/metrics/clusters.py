"""MUC, B-cubed and entity CEAF, as Pradhan et al. (2014) define them, and their mean.

A cluster of one mention counts on neither side, as in OntoNotes and CorefUD.
"""

import numpy as np

from ....transforms.text.labelled.files import Example
from .labels import Examples, StatisticRows, f1_score, ratio

METRIC_NAMES = ("muc", "b_cubed", "ceaf")


def cluster_rows(references: Examples, predictions: Examples) -> StatisticRows:
    """A row is a flattened [metric, recall or precision, numerator or denominator]."""
    from scipy.optimize import linear_sum_assignment

    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        gold = _clusters(reference)
        predicted = _clusters(prediction)
        overlaps = np.array([len(a & b) for a in gold for b in predicted])
        overlaps = overlaps.reshape(len(gold), len(predicted))
        gold_sizes = np.array([len(cluster) for cluster in gold])
        predicted_sizes = np.array([len(cluster) for cluster in predicted])
        similarity = 2 * overlaps / np.add.outer(gold_sizes, predicted_sizes)
        best_matching = similarity[linear_sum_assignment(similarity, maximize=True)].sum()
        recalls = _recall_fractions(overlaps, gold_sizes, best_matching)
        precisions = _recall_fractions(overlaps.T, predicted_sizes, best_matching)
        rows.append(np.stack([recalls, precisions], axis=1).ravel().tolist())
    return rows


def cluster_scores(rows: np.ndarray) -> dict[str, float]:
    totals = rows.sum(axis=0).reshape(len(METRIC_NAMES), 2, 2)
    f1s = [f1_score(ratio(*precision), ratio(*recall)) for recall, precision in totals]
    return {"f1": sum(f1s) / len(f1s)} | dict(zip(METRIC_NAMES, f1s, strict=True))


def _clusters(example: Example) -> list[set[tuple[int, ...]]]:
    return [set(map(tuple, cluster)) for cluster in example["clusters"] if len(cluster) > 1]


def _recall_fractions(overlaps: np.ndarray, sizes: np.ndarray, best_matching: float) -> np.ndarray:
    """With the two sides exchanged, these are the fractions of precision."""
    muc = (overlaps - 1).clip(0).sum(), (sizes - 1).sum()
    b_cubed = ((overlaps**2).sum(axis=1) / sizes).sum(), sizes.sum()
    ceaf = best_matching, len(sizes)
    return np.array([muc, b_cubed, ceaf])
