"""One worker's copy or share of a network. Networks are written for one device, and spread here."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..job import Job
from .batches import Batch
from .devices import choose_device, precision_on
from .noise import replay_contexts
from .objective import Objective
from .transformer.blocks import TransformerBlock


class Replica:
    """Every worker must call it equally often. Gradients come out as the mean over workers."""

    def __init__(self, objective: Objective, job: Job, workers: int | None = None):
        """`workers` is the size of the team that chose the device, if the job has another."""
        self.objective, self._compute = objective, job.compute
        self.device = choose_device(job.compute, workers or job.process_group.size)
        self.is_sharded = job.process_group.size > 1 and job.compute.strategy == "fsdp"
        self._spread: Any = objective
        layers = [module for module in objective.modules() if isinstance(module, TransformerBlock)]
        for layer in layers:
            if job.compute.activation_checkpointing:
                from torch.utils.checkpoint import checkpoint

                contexts: Any = {} if job.compute.compile else {"context_fn": replay_contexts}
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, **contexts)  # pyright: ignore
            if job.compute.compile:
                layer.forward = torch.compile(layer.forward)
        if self.is_sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.fsdp import fully_shard

            # Each layer goes to the device as it is divided, so the whole is never there.
            mesh = init_device_mesh(self.device.type, (job.process_group.size,))
            for module in [*layers, objective]:
                fully_shard(module, mesh=mesh)
        else:
            objective.to(self.device)
            if job.process_group.size > 1:
                self._spread = nn.parallel.DistributedDataParallel(
                    objective, gradient_as_bucket_view=True, init_sync=False
                )
        self.weights = {name: w for name, w in objective.named_parameters() if w.requires_grad}

    def __call__(self, batch: Batch) -> Tensor:
        """The summed losses, in the order of the objective's terms."""
        with precision_on(self.device, self._compute):
            losses = self._spread(batch)
        return torch.stack([losses[term] for term in self.objective.terms])

    @contextmanager
    def accumulating(self, more_to_come: bool) -> Iterator[None]:
        """Whole copies exchange gradients once a step. Shares do so each time, to save memory."""
        waits = more_to_come and self._spread is not self.objective
        with self._spread.no_sync() if waits else nullcontext():
            yield


def local_shard(tensor: Any) -> Tensor:
    """A view of what this worker holds of a tensor that may be divided."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def full_tensor(tensor: Any) -> Tensor:
    """Every worker must ask at the same time."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def copy_full_into(tensor: Any, value: Tensor) -> None:
    """Each worker takes its share of a whole value."""
    if hasattr(tensor, "device_mesh"):
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, tensor.device_mesh, tensor.placements, src_data_rank=None)
    local_shard(tensor).copy_(local_shard(value))
