"""What a method gives the loop."""

from collections.abc import Mapping

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from .batches import Batch
from .devices import send


class Objective(nn.Module):
    """A network and its losses. It knows nothing of workers, accumulation or checkpoints.

    It gives each loss as a sum and a count. The loop divides by the count over all workers and
    micro-batches, so splitting a batch leaves the gradient as it is, and no targets add zero.
    """

    # What each mean counts for in the loss. One that counts for nothing is only reported.
    terms: dict[str, float]
    step = 0  # that the loop is at

    def answers(self, batch: Batch) -> dict[str, np.ndarray]:
        """For each term, the classes that it is to predict."""
        raise NotImplementedError

    def counts(self, batch: Batch) -> dict[str, int]:
        return {term: len(answers) for term, answers in self.answers(batch).items()}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        raise NotImplementedError

    def initialise(self) -> None:
        """Sets the starting weights that are not the usual ones."""

    def rate_scale(self, name: str) -> float:
        """What the learning rate is multiplied by for this weight."""
        return 1.0

    def own_rate(self) -> float | None:
        """At this step, if it has a schedule of its own."""
        return None

    def orthogonalises(self, name: str) -> bool:
        """Whether Muon moves this matrix, and not AdamW."""
        return False

    def for_probe(self) -> "Objective | None":
        """What is scored on the masks that all methods share, if it predicts tokens."""
        return self

    def inherited(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Of its own weights, those that it works out from a checkpoint's."""
        return {}


def summed_loss(logits: Tensor, answers: np.ndarray) -> Tensor:
    return F.cross_entropy(logits, send(answers, logits.device), reduction="sum")
