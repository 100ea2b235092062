"""The measures of labels: of texts, words, spans and arcs."""

from collections.abc import Iterator, Sequence
from operator import eq
from typing import Any

import numpy as np

from ....transforms.text.labelled.tags import tags_of

Examples = Sequence[dict[str, Any]]
Rows = list[Sequence[float]]


def share(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0.0


def f1_of(precision: float, recall: float) -> float:
    return share(2 * precision * recall, precision + recall)


def _both(key: str, truth: Examples, found: Examples) -> Iterator[tuple[Any, Any]]:
    return ((true[key], own[key]) for true, own in zip(truth, found, strict=True))


def class_rows(truth: Examples, found: Examples) -> np.ndarray:
    return np.unique([*_both("label", truth, found)], return_inverse=True)[1].reshape(-1, 2)


def class_scores(rows: np.ndarray) -> dict[str, float]:
    """F1 is the mean over the classes, and Matthews' correlation has Gorodkin's form for many."""
    (true, found), size = rows.astype(np.int64).T, len(rows)
    trues, founds, hits = (
        np.bincount(own, minlength=int(rows.max()) + 1).astype(float)
        for own in (true, found, true[true == found])
    )
    used, spreads = trues + founds > 0, (size**2 - trues @ trues) * (size**2 - founds @ founds)
    return {
        "accuracy": share(hits.sum(), size),
        "f1": float(np.mean(2 * hits[used] / (trues + founds)[used])),
        "matthews": share(hits.sum() * size - trues @ founds, float(spreads) ** 0.5),
    }


def score_rows(truth: Examples, found: Examples) -> Rows:
    return [(float(true["label"]), own["score"]) for true, own in zip(truth, found, strict=True)]


def correlations(rows: np.ndarray) -> dict[str, float]:
    """Predictions that are all alike have none."""

    def ranks(values: np.ndarray) -> np.ndarray:
        _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
        return (ties.cumsum() - ties / 2)[places]

    def pearson(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0

    return {"spearman": pearson(*map(ranks, rows.T)), "pearson": pearson(*rows.T)}


def span_rows(truth: Examples, found: Examples) -> Rows:
    rows = []
    for true, own in zip(truth, found, strict=True):
        a, b = ({*map(tuple, each["spans"])} for each in (true, own))
        same = sum(map(eq, tags_of(true), tags_of(own | {"words": true["words"]})))
        rows.append((len(a & b), len(b), len(a), same, len(true["words"])))
    return rows


def span_scores(rows: np.ndarray) -> dict[str, float]:
    """A span counts if its ends and its label are right. Accuracy is that of the words' tags."""
    hits, found, true, same, words = rows.sum(axis=0)
    own = {"precision": share(hits, found), "recall": share(hits, true)}
    return {"f1": f1_of(**own), **own, "accuracy": share(same, words)}


def tag_rows(truth: Examples, found: Examples) -> Rows:
    return [(sum(map(eq, a, b)), len(a)) for a, b in _both("tags", truth, found)]


def tag_scores(rows: np.ndarray) -> dict[str, float]:
    return {"accuracy": share(*rows.sum(axis=0))}


def type_rows(truth: Examples, found: Examples) -> Rows:
    return [(len({*a} & {*b}), len(b), len(a)) for a, b in _both("labels", truth, found)]


def type_scores(rows: np.ndarray) -> dict[str, float]:
    """As Choi et al. (2018) have it, precision and recall are means over the mentions."""
    hits, found, true = rows.T
    own = {
        name: share((hits / size.clip(1)).sum(), (size > 0).sum())
        for name, size in (("precision", found), ("recall", true))
    }
    return {"f1": f1_of(**own), **own, "micro_f1": share(2 * hits.sum(), (found + true).sum())}


def arc_rows(truth: Examples, found: Examples) -> Rows:
    """As in CoNLL 2018, marks count too, and a relation's subtype does not."""

    def arcs(own: dict[str, Any]) -> Iterator[tuple[int, str]]:
        return zip(own["heads"], (name.partition(":")[0] for name in own["relations"]), strict=True)

    return [
        (sum(map(eq, arcs(a), arcs(b))), sum(map(eq, a["heads"], b["heads"])), len(a["heads"]))
        for a, b in zip(truth, found, strict=True)
    ]


def arc_scores(rows: np.ndarray) -> dict[str, float]:
    labelled, attached, words = rows.sum(axis=0)
    return {"las": share(labelled, words), "uas": share(attached, words)}
