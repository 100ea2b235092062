"""The optimisers of a network, their learning-rate schedule, and their state in a checkpoint."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from ...schemas.methods.neural import NeuralSettings
from ..distributed import ProcessGroup
from .muon import muon_step
from .objective import Objective
from .parallelize import copy_full_into, full_tensor, is_sharded, local_shard


def decay_start(settings: NeuralSettings) -> int:
    """The last step whose learning rate does not depend on the total number of steps."""
    return settings.steps - round(settings.decay * settings.steps)


def learning_rate_at(settings: NeuralSettings, step: int) -> float:
    """Warm-up, constant, then linear decay. Steps count from 1, and none has a rate of 0."""
    warmup = step / max(1, settings.warmup)
    decay = (settings.steps + 1 - step) / (settings.steps + 1 - decay_start(settings))
    return settings.rate * min(1.0, warmup) * min(1.0, decay)


class Optimiser:
    """Fused `torch.optim.AdamW`, and Muon for the matrices that the objective picks.

    Under FSDP, AdamW is given this worker's shards as plain tensors, so it needs no communication.
    A checkpoint holds every tensor whole, so that any number of workers can resume from it.
    """

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        settings: NeuralSettings,
        group: ProcessGroup | None = None,
        objective: Objective | None = None,
    ):
        objective = objective or Objective()
        self.weights = weights
        self.settings = settings
        self._group = group or ProcessGroup()
        has_shards = any(map(is_sharded, weights.values()))
        self._shard_group = self._group if has_shards else ProcessGroup()
        # The keys are the prefixes of the arrays in a checkpoint. Muon's momentum is its "mean".
        self._state = {
            "weight": {name: weight.detach() for name, weight in weights.items()},
            "mean": {name: torch.zeros_like(weight) for name, weight in weights.items()},
            "square": {name: torch.zeros_like(weight) for name, weight in weights.items()},
            "steps": {name: torch.zeros(1, device=w.device) for name, w in weights.items()},
        }
        self._muon_names = [name for name in weights if objective.uses_muon(name)]
        self._adamw_shards = {
            name: local_shard(weight)
            for name, weight in self._state["weight"].items()
            if name not in self._muon_names
        }
        self._adamw = self._make_adamw(objective)

    def zero_grad(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def local_norm(self) -> Tensor:
        """That of this worker's shard of the gradient. It is still on the device."""
        return torch.nn.utils.get_total_norm(self._gradients())

    def clip(self, local_norm: float) -> float:
        """Clips the gradient to the maximum norm, and returns its norm before clipping."""
        norm = math.sqrt(self._shard_group.sum([local_norm * local_norm])[0])
        if norm > self.settings.clip:
            torch._foreach_mul_(self._gradients(), self.settings.clip / norm)  # pyright: ignore
        return norm

    def step(self, learning_rate: float) -> None:
        for group in self._adamw.param_groups:
            group["lr"] = learning_rate * group["rate_scale"]
        for name, shard in self._adamw_shards.items():
            gradient = self.weights[name].grad
            shard.grad = None if gradient is None else local_shard(gradient)
        self._adamw.step()
        for shard in self._adamw_shards.values():
            shard.grad = None  # Otherwise the gradient would outlive `zero_grad`.
        momenta = {self.weights[name]: self._state["mean"][name] for name in self._muon_names}
        muon_step(momenta, learning_rate, self.settings.weight_decay, self._group)

    def arrays(self, keep: bool = True) -> dict[str, np.ndarray]:
        """Gathers the weights and the state. Every worker must call it, even if it keeps none."""
        arrays = {}
        for name, tensor in self._named_state():
            gathered = full_tensor(tensor)
            if keep:
                arrays[name] = gathered.cpu().numpy()
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._named_state():
            copy_full_into(tensor, torch.from_numpy(arrays[name]))

    def _gradients(self) -> list[Tensor]:
        return [local_shard(w.grad) for w in self.weights.values() if w.grad is not None]

    def _make_adamw(self, objective: Objective) -> torch.optim.AdamW:
        shards_by_options = defaultdict(list)
        for name, shard in self._adamw_shards.items():
            # Biases and the gains of norms are not decayed.
            weight_decay = self.settings.weight_decay if shard.dim() > 1 else 0.0
            shards_by_options[weight_decay, objective.rate_scale(name)].append(shard)
        groups = [
            {"params": shards, "weight_decay": weight_decay, "rate_scale": rate_scale}
            for (weight_decay, rate_scale), shards in shards_by_options.items()
        ]
        beta1, beta2, epsilon = self.settings.adam
        adamw = torch.optim.AdamW(
            groups or [{"params": [], "rate_scale": 1.0}],
            betas=(beta1, beta2),
            eps=epsilon,
            fused=True,
        )
        # AdamW would create its state at a weight's first gradient. A checkpoint needs all of it
        # from the start, so AdamW gets views of ours.
        for name, shard in self._adamw_shards.items():
            adamw.state[shard] = {
                "exp_avg": local_shard(self._state["mean"][name]),
                "exp_avg_sq": local_shard(self._state["square"][name]),
                "step": self._state["steps"][name],
            }
        return adamw

    def _named_state(self) -> Iterator[tuple[str, Tensor]]:
        for prefix, tensors in self._state.items():
            for name, tensor in tensors.items():
                yield f"{prefix}/{name}", tensor
