"""AdamW and Muon, their schedule, and the state that a checkpoint holds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ...schemas.methods.neural import NeuralSettings
from ..distributed import ProcessGroup
from .objective import Objective
from .parallelize import copy_full_into, full_tensor, local_shard

MOMENTUM = 0.95  # Muon's


def decay_start(settings: NeuralSettings) -> int:
    """The last step whose rate does not depend on how many steps there are."""
    return settings.steps - round(settings.decay * settings.steps)


def learning_rate_at(settings: NeuralSettings, step: int) -> float:
    """Warm-up, constant, linear decay. Steps count from 1, and none has a rate of 0."""
    rising = step / max(1, settings.warmup)
    falling = (settings.steps + 1 - step) / (settings.steps + 1 - decay_start(settings))
    return settings.rate * min(1.0, rising) * min(1.0, falling)


def orthogonalised(matrix: Tensor) -> Tensor:
    """With all its singular values near 1, by five steps of Newton-Schulz (Jordan et al. 2024)."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(5):
        square = x @ x.T
        x = torch.addmm(
            x, torch.addmm(square, square, square, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return (x.T if is_tall else x).to(matrix.dtype)


class Optimiser:
    """Works on this worker's share of each tensor. A checkpoint holds them whole."""

    def __init__(
        self,
        weights: dict[str, Any],
        settings: NeuralSettings,
        sharing: ProcessGroup | None = None,
        objective: Objective | None = None,
    ):
        """`sharing` is the team that the weights are divided among, if they are."""
        self._groups: dict[tuple[float, float], list[str]] = defaultdict(list)
        objective = objective or Objective()
        self._matrices = [*filter(objective.orthogonalises, weights)]
        for name in (name for name in weights if name not in self._matrices):
            decay = settings.weight_decay * (weights[name].dim() > 1)
            self._groups[decay, objective.rate_scale(name)].append(name)
        self.weights, self.settings, self._sharing = weights, settings, sharing or ProcessGroup()
        self.state = {
            "weight": {name: weight.detach() for name, weight in weights.items()},
            "mean": {name: torch.zeros_like(weight) for name, weight in weights.items()},
            "square": {name: torch.zeros_like(weight) for name, weight in weights.items()},
            "steps": {name: torch.zeros(1, device=w.device) for name, w in weights.items()},
        }

    def zero_grad(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def clip(self) -> float:
        """Scales the gradient down to the limit, and gives its norm before that."""
        gradients = [
            local_shard(weight.grad) for weight in self.weights.values() if weight.grad is not None
        ]
        own = torch.nn.utils.get_total_norm(gradients).item()
        norm = math.sqrt(self._sharing.sum([own * own])[0])
        if norm > self.settings.clip:
            torch._foreach_mul_(gradients, self.settings.clip / norm)  # pyright: ignore
        return norm

    def step(self, rate: float) -> None:
        beta1, beta2, epsilon = self.settings.adam
        # The function, because the class imports torch's compiler, which takes seconds.
        for (decay, scale), group in self._groups.items():
            names = [name for name in group if self.weights[name].grad is not None]
            weights, means, squares, steps = (
                [local_shard(state[name]) for name in names] for state in self.state.values()
            )
            gradients = [local_shard(self.weights[name].grad) for name in names]
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                beta1=beta1,
                beta2=beta2,
                eps=epsilon,
                lr=rate * scale,
                weight_decay=decay,
                fused=True,
                amsgrad=False,
                maximize=False,
            )
        for name in self._matrices:  # its steps are as large as AdamW's (Liu et al. 2025)
            weight = self.state["weight"][name]
            mean = self.state["mean"][name]
            gradient = self.weights[name].grad
            mean.lerp_(gradient, 1 - MOMENTUM)
            copy_full_into(gradient, orthogonalised(full_tensor(gradient.lerp_(mean, MOMENTUM))))
            weight.mul_(1 - rate * self.settings.weight_decay)
            weight.sub_(gradient, alpha=0.2 * math.sqrt(max(weight.shape)) * rate)

    def arrays(self, wanted: bool = True) -> dict[str, np.ndarray]:
        """The whole state. A worker that does not want it still has to hand in its share."""
        gathered = ((name, full_tensor(tensor)) for name, tensor in self._named())
        return {name: tensor.cpu().numpy() for name, tensor in gathered if wanted}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        for name, tensor in self._named():
            copy_full_into(tensor, torch.from_numpy(saved[name]))

    def _named(self) -> Iterator[tuple[str, Tensor]]:
        for kind, tensors in self.state.items():
            yield from ((f"{kind}/{name}", tensor) for name, tensor in tensors.items())
