"""The metrics of labelled texts, words, spans and dependency arcs."""

from collections.abc import Iterable, Iterator, Sequence
from operator import eq
from typing import Any

import numpy as np

from ....transforms.text.labelled.files import Example
from ....transforms.text.labelled.formats.tags import tags_of

Examples = Sequence[Example]
StatisticRows = list[Sequence[float]]


def ratio(numerator: float, denominator: float) -> float:
    """Returns 0 where the denominator is 0."""
    return float(numerator / denominator) if denominator else 0.0


def f1_score(precision: float, recall: float) -> float:
    return ratio(2 * precision * recall, precision + recall)


def _paired(key: str, references: Examples, predictions: Examples) -> Iterator[tuple[Any, Any]]:
    for reference, prediction in zip(references, predictions, strict=True):
        yield reference[key], prediction[key]


def _count_equal(gold: Iterable[object], predicted: Iterable[object]) -> int:
    return sum(map(eq, gold, predicted))


def class_rows(references: Examples, predictions: Examples) -> np.ndarray:
    """A row has the ids of the true class and of the predicted one."""
    _, ids = np.unique(list(_paired("label", references, predictions)), return_inverse=True)
    return ids.reshape(-1, 2)


def class_scores(rows: np.ndarray) -> dict[str, float]:
    """F1 is the mean over the classes. Matthews' correlation has Gorodkin's multiclass form."""
    gold, predicted = rows.astype(np.int64).T
    size = len(rows)

    def count_by_class(ids: np.ndarray) -> np.ndarray:
        return np.bincount(ids, minlength=int(rows.max()) + 1).astype(float)

    gold_counts = count_by_class(gold)
    predicted_counts = count_by_class(predicted)
    correct = count_by_class(gold[gold == predicted])
    uses = gold_counts + predicted_counts
    is_used = uses > 0
    covariance = correct.sum() * size - gold_counts @ predicted_counts
    gold_variance = size**2 - gold_counts @ gold_counts
    predicted_variance = size**2 - predicted_counts @ predicted_counts
    return {
        "accuracy": ratio(correct.sum(), size),
        "f1": float(np.mean(2 * correct[is_used] / uses[is_used])),
        "matthews": ratio(covariance, float(gold_variance * predicted_variance) ** 0.5),
    }


def regression_rows(references: Examples, predictions: Examples) -> StatisticRows:
    return [
        (float(reference["label"]), prediction["score"])
        for reference, prediction in zip(references, predictions, strict=True)
    ]


def correlations(rows: np.ndarray) -> dict[str, float]:
    gold, predicted = rows.T
    return {
        "spearman": _pearson(_ranks(gold), _ranks(predicted)),
        "pearson": _pearson(gold, predicted),
    }


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    _, groups, group_sizes = np.unique(values, return_inverse=True, return_counts=True)
    return (group_sizes.cumsum() - group_sizes / 2)[groups]


def _pearson(a: np.ndarray, b: np.ndarray) -> float:
    """Returns 0 if either side is constant."""
    return float(np.corrcoef(a, b)[0, 1]) if np.ptp(a) and np.ptp(b) else 0.0


def span_rows(references: Examples, predictions: Examples) -> StatisticRows:
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        gold = set(map(tuple, reference["spans"]))
        predicted = set(map(tuple, prediction["spans"]))
        words = reference["words"]
        correct_tags = _count_equal(tags_of(reference), tags_of(prediction | {"words": words}))
        rows.append((len(gold & predicted), len(predicted), len(gold), correct_tags, len(words)))
    return rows


def span_scores(rows: np.ndarray) -> dict[str, float]:
    """A span counts if its ends and its label are right. Accuracy is that of the words' tags."""
    correct, predicted, gold, correct_tags, words = rows.sum(axis=0)
    precision = ratio(correct, predicted)
    recall = ratio(correct, gold)
    return {
        "f1": f1_score(precision, recall),
        "precision": precision,
        "recall": recall,
        "accuracy": ratio(correct_tags, words),
    }


def tag_rows(references: Examples, predictions: Examples) -> StatisticRows:
    return [
        (_count_equal(gold, predicted), len(gold))
        for gold, predicted in _paired("tags", references, predictions)
    ]


def tag_scores(rows: np.ndarray) -> dict[str, float]:
    correct, words = rows.sum(axis=0)
    return {"accuracy": ratio(correct, words)}


def type_rows(references: Examples, predictions: Examples) -> StatisticRows:
    return [
        (len(set(gold) & set(predicted)), len(predicted), len(gold))
        for gold, predicted in _paired("labels", references, predictions)
    ]


def type_scores(rows: np.ndarray) -> dict[str, float]:
    """As in Choi et al. (2018), precision and recall are means over the mentions."""
    correct, predicted, gold = rows.T
    precision = ratio((correct / predicted.clip(1)).sum(), (predicted > 0).sum())
    recall = ratio((correct / gold.clip(1)).sum(), (gold > 0).sum())
    return {
        "f1": f1_score(precision, recall),
        "precision": precision,
        "recall": recall,
        "micro_f1": ratio(2 * correct.sum(), (predicted + gold).sum()),
    }


def arc_rows(references: Examples, predictions: Examples) -> StatisticRows:
    """As in CoNLL 2018, punctuation counts too, and a relation's subtype does not."""
    rows = []
    for reference, prediction in zip(references, predictions, strict=True):
        labelled = _count_equal(_labelled_arcs(reference), _labelled_arcs(prediction))
        unlabelled = _count_equal(reference["heads"], prediction["heads"])
        rows.append((labelled, unlabelled, len(reference["heads"])))
    return rows


def _labelled_arcs(example: Example) -> Iterator[tuple[int, str]]:
    relations = (relation.partition(":")[0] for relation in example["relations"])
    return zip(example["heads"], relations, strict=True)


def arc_scores(rows: np.ndarray) -> dict[str, float]:
    labelled, unlabelled, words = rows.sum(axis=0)
    return {"las": ratio(labelled, words), "uas": ratio(unlabelled, words)}
