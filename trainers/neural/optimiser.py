"""AdamW, its schedule, and the state that a checkpoint holds."""

import numpy as np
import torch
from torch import nn
from torch.optim.adamw import adamw

from ...schemas.models import Neural

BETAS, EPSILON = (0.9, 0.999), 1e-8


def decay_start(settings: Neural) -> int:
    """The last step whose rate does not depend on how many steps there are."""
    return settings.steps - round(settings.decay * settings.steps)


def rate_at(settings: Neural, step: int) -> float:
    """Warm-up, constant, linear decay. Steps count from 1, and none has a rate of 0."""
    rising = step / max(1, settings.warmup)
    falling = (settings.steps + 1 - step) / (settings.steps + 1 - decay_start(settings))
    return settings.rate * min(1.0, rising) * min(1.0, falling)


class Optimiser:
    """All gradients are views of one tensor, so that workers sum them in a single call."""

    def __init__(self, network: nn.Module, settings: Neural):
        self.settings = settings
        self.weights = dict(network.named_parameters())
        sizes = [weight.numel() for weight in self.weights.values()]
        self.gradient = torch.zeros(sum(sizes))
        for weight, view in zip(self.weights.values(), self.gradient.split(sizes), strict=True):
            weight.grad = view.view_as(weight)
        self.state = {
            "weight": {name: weight.detach() for name, weight in self.weights.items()},
            "mean": {name: torch.zeros_like(weight) for name, weight in self.weights.items()},
            "square": {name: torch.zeros_like(weight) for name, weight in self.weights.items()},
            "steps": {name: torch.zeros(1) for name in self.weights},
        }

    def clip(self) -> float:
        """Scales the gradient down to the limit, and gives its norm before that."""
        norm = torch.dot(self.gradient, self.gradient).sqrt().item()
        if norm > self.settings.clip:
            self.gradient *= self.settings.clip / norm
        return norm

    def step(self, rate: float) -> None:
        # The function, because the class imports torch's compiler, which takes seconds.
        for is_matrix, decay in ((True, self.settings.weight_decay), (False, 0.0)):
            names = [name for name, w in self.weights.items() if (w.dim() > 1) == is_matrix]
            weights, means, squares, steps = ([s[n] for n in names] for s in self.state.values())
            gradients = [g for name in names if (g := self.weights[name].grad) is not None]
            adamw(
                weights,
                gradients,
                means,
                squares,
                [],
                steps,
                beta1=BETAS[0],
                beta2=BETAS[1],
                eps=EPSILON,
                lr=rate,
                weight_decay=decay,
                fused=True,
                amsgrad=False,
                maximize=False,
            )

    def arrays(self) -> dict[str, np.ndarray]:
        """Views of the live state."""
        return {
            f"{kind}/{name}": tensor.numpy()
            for kind, tensors in self.state.items()
            for name, tensor in tensors.items()
        }

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        for name, array in self.arrays().items():
            array[...] = saved[name]
