"""From states to the probabilities of tokens: one softmax, or an adaptive one."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...neural.devices import send
from ...neural.transformer.onednn_linear import ROWS, linear, times, weight_gradient

CHUNK_LOGITS, CHUNK_ROWS = 1 << 21, 512  # at least so many at a time


class Softmax(NamedTuple):
    """With cutoffs, one softmax chooses a common token or a cluster, and another within a cluster
    (Grave et al. 2017). All have the embeddings' width, so they can be tied (Merity et al. 2018).
    """

    weight: Tensor
    bias: Tensor | None = None
    cutoffs: tuple[int, ...] = ()
    clusters: nn.Linear | None = None

    def loss(self, states: Tensor, answers: np.ndarray) -> Tensor:
        """The sum over all."""
        is_plain = states.is_cpu and not torch.is_autocast_enabled("cpu")
        if not (is_plain and torch.is_grad_enabled()):
            return -self.scores(states, answers).sum()
        losses: Any = [_Loss.apply(*choice) for _, *choice in self._choices(states, answers)]
        return torch.stack(losses).sum()

    def scores(self, states: Tensor, answers: np.ndarray) -> Tensor:
        """The log probability of each answer."""
        total = torch.zeros(len(states), device=states.device)
        for rows, own, weight, bias, wanted in self._choices(states, answers):
            size = _rows_at_once(weight) if own.is_cpu else max(1, len(own))
            losses = [
                F.cross_entropy(linear(x, weight, bias), y, reduction="none")
                for x, y in zip(own.split(size), wanted.split(size), strict=True)
            ]
            total = total.index_add(0, rows, torch.cat(losses), alpha=-1)
        return total

    def log_chances(self, states: Tensor) -> Tensor:
        """[state, vocabulary]"""
        head, *tails = (linear(states, *each).float().log_softmax(1) for each in self._layers())
        if not tails:
            return head
        common, *clusters = head.split([self.cutoffs[0], *[1] * len(tails)], dim=1)
        return torch.cat([common, *map(torch.add, clusters, tails)], dim=1)

    def _layers(self) -> list[tuple[Tensor, Tensor | None]]:
        if self.clusters is None or self.bias is None:
            return [(self.weight, self.bias)]
        sizes = np.diff([0, *self.cutoffs, len(self.weight)]).tolist()
        (weight, *weights), (bias, *biases) = self.weight.split(sizes), self.bias.split(sizes)
        head = torch.cat([weight, self.clusters.weight]), torch.cat([bias, self.clusters.bias])
        return [head, *zip(weights, biases, strict=True)]

    def _choices(self, states: Tensor, answers: np.ndarray) -> Iterator[Any]:
        """For each softmax: its rows, their states, its weight and bias, and its own answers."""
        (head, *tails), device, first = self._layers(), states.device, answers.copy()
        for number, (start, end) in enumerate(pairwise([*self.cutoffs, len(self.weight)])):
            own = np.flatnonzero((answers >= start) & (answers < end))
            first[own], rows = self.cutoffs[0] + number, send(own, device)
            wanted = send(answers[own] - start, device)
            yield rows, states.index_select(0, rows), *tails[number], wanted
        yield torch.arange(len(states), device=device), states, *head, send(first, device)


def _rows_at_once(weight: Tensor) -> int:
    return max(CHUNK_ROWS, CHUNK_LOGITS // len(weight) // ROWS * ROWS)


class _Loss(torch.autograd.Function):
    """Takes the gradient along with the loss, for some rows at a time. The logits are the largest
    array of a step, and autograd would write four such arrays whole.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Any, answers: Tensor) -> Tensor:
        total, size = states.new_zeros(()), _rows_at_once(weight)
        by_state, by_weight = torch.empty_like(states), torch.zeros_like(weight)
        by_bias = None if bias is None else torch.zeros_like(bias)
        for at in range(0, len(states), size):
            x, own = states[at : at + size], answers[at : at + size, None]
            logs = times(x, weight, bias)
            torch.log_softmax(logs, 1, out=logs)
            total -= logs.gather(1, own).sum()
            # Chances so small that they would be denormal make a product many times slower.
            errors = logs.clamp_(min=-60).exp_().scatter_(1, own, -1.0, reduce="add")
            by_state[at : at + size] = times(errors, weight.T)
            by_weight += weight_gradient(errors, x)
            if by_bias is not None:
                by_bias += errors.sum(dim=0)
        ctx.gradients = by_state, by_weight, by_bias
        return total

    @staticmethod
    def backward(ctx: Any, *scales: Tensor) -> Any:
        gradients, ctx.gradients = ctx.gradients, None
        return *(None if each is None else each.mul_(scales[0]) for each in gradients), None
