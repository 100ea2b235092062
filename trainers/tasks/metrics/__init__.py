"""How predictions are scored. Each example gives a row of numbers, from which the scores of any
sample of the examples follow, so two models can be compared long after they were trained.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import answers, clusters, labels, texts

Example = dict[str, Any]


class Measure(NamedTuple):
    rows: Callable[[Sequence[Example], Sequence[Example]], Any]  # from the truth and predictions
    scores: Callable[[np.ndarray], dict[str, float]]  # the first is the one that decides

    def tally(self, truth: Sequence[Example], found: Sequence[Example]) -> np.ndarray:
        return np.array(self.rows(truth, found), np.float64)

    def main(self, rows: np.ndarray) -> float:
        return next(iter(self.scores(rows).values()))


MEASURES = {
    "classes": Measure(labels.class_rows, labels.class_scores),
    "scores": Measure(labels.score_rows, labels.correlations),
    "spans": Measure(labels.span_rows, labels.span_scores),
    "tags": Measure(labels.tag_rows, labels.tag_scores),
    "types": Measure(labels.type_rows, labels.type_scores),
    "arcs": Measure(labels.arc_rows, labels.arc_scores),
    "answers": Measure(answers.rows, answers.scores),
    "clusters": Measure(clusters.rows, clusters.scores),
    "texts": Measure(texts.rows, texts.scores),
}
