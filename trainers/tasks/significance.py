"""Whether two fine-tuned models differ by more than their examples and seeds would explain."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...schemas.storage.atomic import read_json
from .files import STATISTICS
from .metrics import metric_named

BOOTSTRAP_SAMPLES = 500


class Estimate(NamedTuple):
    """A value with its standard error and its 95% confidence interval."""

    value: float
    error: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        return self.low <= 0 <= self.high


@dataclass
class SplitScores:
    """One of a model's scores on one split, for each seed and each bootstrap sample."""

    metrics: dict[str, Any]
    split: str
    rows: np.ndarray  # [seed, example, statistic]
    score: str | None = None  # the main one, if none is named

    @classmethod
    def read(cls, path_of: Callable[[str], Path], split: str | None = None) -> "SplitScores":
        """`path_of` finds one of the model's files by its name."""
        metrics = read_json(path_of("metrics.json"))
        name: str = split or metrics["task"]["split"]
        with np.load(path_of(STATISTICS)) as statistics:
            return cls(metrics, name, statistics[name])

    @property
    def name(self) -> str:
        """The name of the score, such as `accuracy`."""
        return self.score or next(iter(self.metrics[self.split]))

    @property
    def examples(self) -> tuple[str, str]:
        """The metric and the split's checksum. Models can be compared if they agree in both."""
        return self.metrics["task"]["measure"], self.metrics["task"]["digests"][self.split]

    @cached_property
    def by_seed(self) -> np.ndarray:
        return np.array([record[self.split][self.name] for record in self.metrics["seeds"]])

    @cached_property
    def bootstrap_scores(self) -> np.ndarray:
        """The mean over the seeds on each sample. All models get the same samples."""
        metric = metric_named(self.metrics["task"]["measure"])
        size = self.rows.shape[1]
        rng = np.random.default_rng(0)
        scores = []
        for _ in range(BOOTSTRAP_SAMPLES):
            sample = rng.integers(size, size=size)
            scores.append(np.mean([metric.scores(rows[sample])[self.name] for rows in self.rows]))
        return np.array(scores)

    def estimate(self) -> Estimate:
        return _estimate(self.by_seed.mean(), self.bootstrap_scores, [self.by_seed])

    def gain_over(self, other: "SplitScores") -> Estimate:
        gain = self.by_seed.mean() - other.by_seed.mean()
        bootstrap_gains = self.bootstrap_scores - other.bootstrap_scores
        return _estimate(gain, bootstrap_gains, [self.by_seed, other.by_seed])

    def gain_over_trivial(self, rows: np.ndarray) -> Estimate:
        """`rows` are the trivial baseline's statistics, as [example, statistic]."""
        gain = self.by_seed.mean() - self.metrics["trivial"][self.split][self.name]
        trivial = SplitScores(self.metrics, self.split, rows[None])
        return _estimate(gain, self.bootstrap_scores - trivial.bootstrap_scores, [self.by_seed])


def _estimate(value: float, bootstrap: np.ndarray, seed_scores: list[np.ndarray]) -> Estimate:
    """Adds the variance from the examples to that from each model's seeds.

    The interval is Student's t, with the degrees of freedom of Welch and Satterthwaite.
    """
    from scipy.special import stdtrit

    components = [(bootstrap.var(), BOOTSTRAP_SAMPLES - 1)]  # a variance, its degrees of freedom
    for scores in seed_scores:
        if len(scores) > 1:
            components.append((scores.var(ddof=1) / len(scores), len(scores) - 1))
    variance = sum(component for component, _ in components)
    denominator = sum(component**2 / degrees for component, degrees in components)
    error = variance**0.5
    margin = stdtrit(variance**2 / denominator, 0.975) * error if denominator else 0
    return Estimate(float(value), float(error), float(value - margin), float(value + margin))
