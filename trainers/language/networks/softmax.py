"""From states to the probabilities of tokens: one softmax, or an adaptive one."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...neural.devices import to_device, widened
from ...neural.transformer.onednn_linear import (
    ROW_MULTIPLE,
    linear,
    linear_no_grad,
    weight_gradient,
)

# On a CPU, logits are computed in chunks of about this many, and of at least this many rows.
CHUNK_LOGITS = 1 << 21
MIN_CHUNK_ROWS = 512
GPU_CHUNK_LOGITS = 1 << 27


class OutputLayer(Protocol):
    """What a language model needs of a `Softmax`, which describes these methods."""

    def loss(self, states: Tensor, targets: np.ndarray) -> Tensor: ...

    def scores(self, states: Tensor, targets: np.ndarray) -> Tensor: ...

    def log_probs(self, states: Tensor) -> Tensor: ...


class _SoftmaxInput(NamedTuple):
    """The part of a batch that the head's softmax, or one cluster's, is to classify."""

    rows: Tensor
    states: Tensor
    weight: Tensor
    bias: Tensor | None
    classes: Tensor


class Softmax(NamedTuple):
    """An output layer. With cutoffs, it is an adaptive softmax (Grave et al. 2017).

    The head then chooses a common token or a cluster, and another softmax chooses within a cluster.
    All have the embeddings' width, so that they can be tied (Merity et al. 2018).
    """

    weight: Tensor
    bias: Tensor | None = None
    cutoffs: tuple[int, ...] = ()
    clusters: nn.Linear | None = None

    def loss(self, states: Tensor, targets: np.ndarray) -> Tensor:
        """Returns the summed cross-entropy."""
        if not torch.is_grad_enabled():
            return -self.scores(states, targets).sum()
        losses = [
            _FusedCrossEntropy.apply(part.states, part.weight, part.bias, part.classes)
            for part in self._split_by_softmax(states, targets)
        ]
        return torch.stack(cast(list[Tensor], losses)).sum()

    def scores(self, states: Tensor, targets: np.ndarray) -> Tensor:
        """Returns the log probability of each target."""
        log_probs = torch.zeros(len(states), device=states.device)
        for part in self._split_by_softmax(states, targets):
            size = _chunk_rows(part.weight)
            chunks = zip(part.states.split(size), part.classes.split(size), strict=True)
            losses = []
            for x, classes in chunks:
                logits = widened(linear(x, part.weight, part.bias))
                losses.append(F.cross_entropy(logits, classes, reduction="none"))
            log_probs = log_probs.index_add(0, part.rows, torch.cat(losses), alpha=-1)
        return log_probs

    def log_probs(self, states: Tensor) -> Tensor:
        """Returns the log probabilities of all tokens, as [state, vocabulary]."""
        head, *tails = (
            linear(states, weight, bias).float().log_softmax(dim=1)
            for weight, bias in self._layers()
        )
        if not tails:
            return head
        common, *clusters = head.split([self.cutoffs[0], *[1] * len(tails)], dim=1)
        rare = [cluster + tail for cluster, tail in zip(clusters, tails, strict=True)]
        return torch.cat([common, *rare], dim=1)

    def _layers(self) -> list[tuple[Tensor, Tensor | None]]:
        """Returns the weight and bias of the head, and then those of each cluster."""
        if self.clusters is None or self.bias is None:
            return [(self.weight, self.bias)]
        sizes = np.diff([0, *self.cutoffs, len(self.weight)]).tolist()
        common_weight, *tail_weights = self.weight.split(sizes)
        common_bias, *tail_biases = self.bias.split(sizes)
        head_weight = torch.cat([common_weight, self.clusters.weight])
        head_bias = torch.cat([common_bias, self.clusters.bias])
        return [(head_weight, head_bias), *zip(tail_weights, tail_biases, strict=True)]

    def _split_by_softmax(self, states: Tensor, targets: np.ndarray) -> Iterator[_SoftmaxInput]:
        device = states.device
        head, *tails = self._layers()
        head_classes = targets.copy()
        for cluster, (start, end) in enumerate(pairwise([*self.cutoffs, len(self.weight)])):
            members = np.flatnonzero((targets >= start) & (targets < end))
            head_classes[members] = self.cutoffs[0] + cluster
            rows = to_device(members, device)
            classes = to_device(targets[members] - start, device)
            yield _SoftmaxInput(rows, states.index_select(0, rows), *tails[cluster], classes)
        all_rows = torch.arange(len(states), device=device)
        yield _SoftmaxInput(all_rows, states, *head, to_device(head_classes, device))


def draw_tokens(log_probs: Tensor, uniforms: np.ndarray) -> np.ndarray:
    """Samples a token from each row, with that row's number in [0, 1)."""
    cumulative = log_probs.exp().cumsum(dim=1)
    thresholds = to_device(uniforms, cumulative.device)[:, None] * cumulative[:, -1:]
    return (cumulative < thresholds).sum(dim=1).cpu().numpy()


def _chunk_rows(weight: Tensor) -> int:
    logits = CHUNK_LOGITS if weight.is_cpu else GPU_CHUNK_LOGITS
    return max(MIN_CHUNK_ROWS, logits // len(weight) // ROW_MULTIPLE * ROW_MULTIPLE)


class _FusedCrossEntropy(torch.autograd.Function):
    """Computes the gradient along with the loss, for a chunk of rows at a time.

    The logits are the largest array of a step, and autograd would write four such arrays whole.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, weight: Tensor, bias: Tensor | None, classes: Tensor
    ) -> Tensor:
        loss = widened(states.new_zeros(()))
        states_grad = torch.empty_like(states)
        weight_grad = torch.zeros_like(weight)
        bias_grad = None if bias is None else torch.zeros_like(bias)
        size = _chunk_rows(weight)
        for start in range(0, len(states), size):
            chunk = slice(start, start + size)
            x = states[chunk]
            targets = classes[chunk, None]
            logits = linear_no_grad(x, weight, bias)
            if logits.is_cpu and logits.dtype == weight.dtype:
                log_probs = torch.log_softmax(logits, 1, out=logits)
            else:
                log_probs = torch.log_softmax(logits, 1, dtype=torch.float32)
            loss -= log_probs.gather(1, targets).sum()
            # Probabilities so small that they would be denormal make a product many times slower.
            probabilities = log_probs.clamp_(min=-60).exp_()
            logits_grad = probabilities.scatter_(1, targets, -1.0, reduce="add")
            if bias_grad is not None:
                bias_grad += logits_grad.sum(dim=0)
            logits_grad = logits_grad.to(logits.dtype)
            states_grad[chunk] = linear_no_grad(logits_grad, weight.T)
            share = weight_gradient(logits_grad, x)
            # The sum takes the first share's layout, since transposing each would take longer.
            weight_grad = weight_grad.add_(share) if start else share.to(weight.dtype)
        ctx.gradients = states_grad, weight_grad.contiguous(), bias_grad
        return loss

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        [scale] = output_grads
        gradients = ctx.gradients
        ctx.gradients = None
        scaled = [None if gradient is None else gradient.mul_(scale) for gradient in gradients]
        return *scaled, None
