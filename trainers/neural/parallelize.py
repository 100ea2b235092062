"""Networks are written for one device. This module replicates or shards them across workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeGuard

import torch
from torch import Tensor, nn

from ...schemas.config.compute import TrainCompute
from ..job import Job
from .batches import Batch
from .devices import autocast_for, choose_device
from .noise import replay_contexts
from .objective import Objective
from .transformer.blocks import TransformerBlock

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor


class Replica:
    """One worker's copy (DDP) or shard (FSDP) of a network, on its device.

    Every worker must call it equally often. Gradients come out as the mean over the workers.
    """

    def __init__(self, objective: Objective, job: Job, workers: int | None = None):
        """`workers` is the number to choose the device for, if it is not that of the job."""
        world_size = job.process_group.size
        self.objective = objective
        self.device = choose_device(job.compute, workers or world_size)
        self.is_sharded = world_size > 1 and job.compute.strategy == "fsdp"
        self._compute = job.compute
        self._ddp = None

        blocks = [module for module in objective.modules() if isinstance(module, TransformerBlock)]
        for block in blocks:
            _wrap_forward(block, job.compute)
        if self.is_sharded:
            _shard([*blocks, objective], self.device, world_size)
        else:
            objective.to(self.device)
            if world_size > 1:
                self._ddp = nn.parallel.DistributedDataParallel(
                    objective, gradient_as_bucket_view=True, init_sync=False
                )
        self.weights = {name: w for name, w in objective.named_parameters() if w.requires_grad}

    def __call__(self, batch: Batch) -> Tensor:
        """The summed losses, in the order of the objective's terms."""
        module = self.objective if self._ddp is None else self._ddp
        with autocast_for(self.device, self._compute):
            losses = module(batch)
        return torch.stack([losses[term] for term in self.objective.terms])

    @contextmanager
    def accumulating(self, more_to_come: bool) -> Iterator[None]:
        """DDP exchanges gradients once a step. FSDP does in every micro-batch, to save memory."""
        if more_to_come and self._ddp is not None:
            with self._ddp.no_sync():
                yield
        else:
            yield


def local_shard(tensor: Tensor) -> Tensor:
    """A view of this worker's part of a tensor, which is all of it if it is not sharded."""
    return tensor.to_local() if _is_sharded(tensor) else tensor


def full_tensor(tensor: Tensor) -> Tensor:
    """Gathers a tensor that may be sharded. Every worker must call this at the same time."""
    return tensor.full_tensor() if _is_sharded(tensor) else tensor


def copy_full_into(tensor: Tensor, value: Tensor) -> None:
    """Overwrites a tensor that may be sharded. Every worker has the whole `value`."""
    if _is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, tensor.device_mesh, tensor.placements, src_data_rank=None)
    local_shard(tensor).copy_(local_shard(value))


def _is_sharded(tensor: Tensor) -> "TypeGuard[DTensor]":
    # `isinstance` would need the class, which is slow to import.
    return hasattr(tensor, "device_mesh")


def _wrap_forward(block: TransformerBlock, compute: TrainCompute) -> None:
    if compute.activation_checkpointing:
        from torch.utils.checkpoint import checkpoint

        recomputed = partial(checkpoint, block.forward, use_reentrant=False)
        if not compute.compile:  # Compiled code uses torch's dropout, which torch replays itself.
            recomputed = partial(recomputed, context_fn=replay_contexts)
        block.forward = recomputed  # pyright: ignore
    if compute.compile:
        block.forward = torch.compile(block.forward)


def _shard(modules: list[nn.Module], device: torch.device, world_size: int) -> None:
    """Each module moves to the device as it is sharded, so the whole network is never there."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (world_size,))
    for module in modules:
        fully_shard(module, mesh=mesh)
