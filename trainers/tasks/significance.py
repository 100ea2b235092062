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

RESAMPLES = 500


class Estimate(NamedTuple):
    """With its standard error, and its 95% interval."""

    value: float
    error: float
    low: float
    high: float

    @property
    def is_noise(self) -> bool:
        return self.low <= 0 <= self.high


@dataclass
class Scored:
    """A model's main score on one split."""

    metrics: dict[str, Any]
    split: str
    rows: np.ndarray  # [seed, example, number]

    @classmethod
    def read(cls, file: Callable[[str], Path], split: str | None = None) -> "Scored":
        metrics = read_json(file("metrics.json"))
        with np.load(file(STATISTICS)) as stored:
            return cls(metrics, own := split or metrics["task"]["split"], stored[own])

    @property
    def name(self) -> str:
        return next(iter(self.metrics[self.split]))

    @property
    def examples(self) -> tuple[str, str]:
        """Models can be compared if they agree in this."""
        return self.metrics["task"]["measure"], self.metrics["task"]["digests"][self.split]

    @cached_property
    def by_seed(self) -> np.ndarray:
        return np.array([run[self.split][self.name] for run in self.metrics["seeds"]])

    @cached_property
    def resampled(self) -> np.ndarray:
        """The mean over the seeds, on samples of the examples that are the same for all models."""
        main, size = metric_named(self.examples[0]).main, self.rows.shape[1]
        random = np.random.default_rng(0)
        samples = (random.integers(size, size=size) for _ in range(RESAMPLES))
        return np.array([np.mean([main(rows[sample]) for rows in self.rows]) for sample in samples])

    def estimate(self) -> Estimate:
        return _estimate(self.by_seed.mean(), self.resampled, [self.by_seed])

    def gain_over(self, other: "Scored") -> Estimate:
        gain = self.by_seed.mean() - other.by_seed.mean()
        return _estimate(gain, self.resampled - other.resampled, [self.by_seed, other.by_seed])


def _estimate(value: float, resampled: np.ndarray, seeds: list[np.ndarray]) -> Estimate:
    """Student's t, with the degrees of freedom of Welch and Satterthwaite."""
    from scipy.special import stdtrit

    parts = [(resampled.var(), RESAMPLES - 1)]
    parts += [(own.var(ddof=1) / len(own), len(own) - 1) for own in seeds if len(own) > 1]
    variance, doubt = sum(part for part, _ in parts), sum(part**2 / n for part, n in parts)
    half = stdtrit(variance**2 / doubt, 0.975) * variance**0.5 if doubt else 0
    return Estimate(*map(float, (value, variance**0.5, value - half, value + half)))
