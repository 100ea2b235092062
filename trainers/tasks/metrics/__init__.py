"""How predictions are scored. Each example gives a row of numbers, from which the scores of any
sample of the examples follow, so two models can be compared long after they were trained.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ....schemas.plugins import PluginError, load_reference
from . import answers, clusters, labels, texts

Example = dict[str, Any]


class TaskMetric(NamedTuple):
    rows: Callable[[Sequence[Example], Sequence[Example]], Any]  # from the truth and predictions
    scores: Callable[[np.ndarray], dict[str, float]]  # the first is the one that decides

    def tally(self, truth: Sequence[Example], found: Sequence[Example]) -> np.ndarray:
        return np.array(self.rows(truth, found), np.float64)

    def main(self, rows: np.ndarray) -> float:
        return next(iter(self.scores(rows).values()))


MEASURES = {
    "classes": TaskMetric(labels.class_rows, labels.class_scores),
    "scores": TaskMetric(labels.score_rows, labels.correlations),
    "spans": TaskMetric(labels.span_rows, labels.span_scores),
    "tags": TaskMetric(labels.tag_rows, labels.tag_scores),
    "types": TaskMetric(labels.type_rows, labels.type_scores),
    "arcs": TaskMetric(labels.arc_rows, labels.arc_scores),
    "answers": TaskMetric(answers.rows, answers.scores),
    "clusters": TaskMetric(clusters.rows, clusters.scores),
    "texts": TaskMetric(texts.rows, texts.scores),
}


def metric_named(name: str) -> TaskMetric:
    """A head of the user's own may name a `TaskMetric` of theirs as `module:name`."""
    metric = MEASURES.get(name) or load_reference(name)
    if not isinstance(metric, TaskMetric):
        raise PluginError(f"{name} is no textmill.trainers.TaskMetric.")
    return metric
