"""Trains for as long as a dev score rises, and keeps the weights that scored best.

The end is not known in advance, so the learning rate cannot decay towards it. An average of the
recent weights takes the place of that decay (Shamir and Zhang 2013), and is what is scored.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..distributed import ProcessGroup
from ..metrics_log import DEV_SCORE, History
from .parallelize import Replica

CHECK_GROWTH = 1.25  # each check comes after this many times the steps of the one before
EARLY_CHECKS = 5  # before `min_steps`
LATE_CHECKS = 10  # after it
PATIENCE = 2  # checks without a gain
MIN_GAIN = 0.001
AVERAGE_POWER = 8  # the weights of step s count in proportion to about s to this power


class StoppingRule(NamedTuple):
    score: Callable[[Any], float]  # of the objective. Higher is better, and 1 is the best
    min_steps: int
    patient_steps: int = 0  # up to which a score that stands still ends nothing

    @property
    def checks(self) -> list[int]:
        """The steps after which the score is taken. Training never goes beyond the last."""
        powers = range(-EARLY_CHECKS, LATE_CHECKS + 1)
        return sorted({max(1, round(self.min_steps * CHECK_GROWTH**power)) for power in powers})

    def last_step(self, scores: list[float]) -> int:
        """Where training ends unless a later check gains on these, which are of the first ones."""
        last_gain = 0
        for index, score in enumerate(scores):
            if score >= scores[last_gain] + MIN_GAIN:
                last_gain = index
        checks = self.checks
        least = bisect_left(checks, max(self.min_steps, self.patient_steps))
        return checks[min(max(least, last_gain + PATIENCE), len(checks) - 1)]


class EarlyStopping:
    """Applies a rule to a network that is not sharded. The scores so far are in its history."""

    def __init__(self, rule: StoppingRule, network: Replica, workers: ProcessGroup):
        self._workers = workers
        self._rule = rule
        self._network = network
        self._weights = {name: weight.detach() for name, weight in network.weights.items()}
        self._average = {name: weight.clone() for name, weight in self._weights.items()}
        self._best = {name: weight.to("cpu", copy=True) for name, weight in self._weights.items()}

    def after_step(self, step: int, history: History) -> int:
        """Adds a score to the history if one is due. Returns the last step as it stands now."""
        share = (AVERAGE_POWER + 1) / (AVERAGE_POWER + step)
        torch._foreach_lerp_(list(self._average.values()), list(self._weights.values()), share)  # pyright: ignore
        if step in self._rule.checks:
            self._swap_in_average()
            score = self._rule.score(self._network.objective) if self._workers.is_rank_zero else 0
            history.append({"step": step, DEV_SCORE: float(self._workers.sum([score])[0])})
            self._swap_in_average()
            if best_step(history) == step:
                _copy(self._average, into=self._best)
        return self._rule.last_step([record[DEV_SCORE] for record in _checks_in(history)])

    def keep_best(self) -> None:
        _copy(self._best, into=self._weights)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self._named_state()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._named_state():
            tensor.copy_(torch.from_numpy(arrays[name]))

    def _swap_in_average(self) -> None:
        """A second call swaps it out again."""
        for name, weight in self._weights.items():
            average = self._average[name]
            self._average[name] = weight.clone()
            weight.copy_(average)

    def _named_state(self) -> Iterator[tuple[str, Tensor]]:
        for prefix, tensors in (("average", self._average), ("best", self._best)):
            for name, tensor in tensors.items():
                yield f"{prefix}/{name}", tensor


def best_step(history: History) -> int:
    """The step whose weights are kept. Of equal scores, the later wins."""
    return int(max(reversed(_checks_in(history)), key=lambda record: record[DEV_SCORE])["step"])


def _checks_in(history: History) -> History:
    return [record for record in history if DEV_SCORE in record]


def _copy(tensors: Mapping[str, Tensor], into: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        into[name].copy_(tensor)
