"""Networks are written for one device. This module replicates or shards them across workers."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import compress
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch import Tensor, nn

from ...schemas.methods.neural import NeuralSettings
from ..job import Job
from .batches import Batch
from .devices import autocast_for, choose_device
from .noise import replay_contexts
from .objective import Objective
from .transformer.blocks import TransformerBlock
from .transformer.wrapped import WrappedTransformer

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

MIN_TOKENS_TO_COMPILE = 10**9  # about half an hour of a `base` encoder on one H100


class Replica:
    """One worker's copy (DDP) or shard (FSDP) of a network, on its device.

    Every worker must call it equally often. Gradients come out as the mean over the workers.
    """

    def __init__(self, objective: Objective, job: Job, workers: int | None = None):
        """`workers` is the number to choose the device for, if it is not that of the job."""
        world_size = job.process_group.size
        self.objective = objective
        self.device = choose_device(job.compute, workers or world_size)
        overlaps_exchange = world_size > 1 and objective.uses_all_weights
        self._group = job.process_group
        self._compute = job.compute
        self._ddp = None

        blocks = [module for module in objective.modules() if isinstance(module, TransformerBlock)]
        compiles = _compiles(job, self.device)
        for block in blocks:
            _wrap_forward(block, compiles, job.compute.activation_checkpointing)
        wrapped = [m.body for m in objective.modules() if isinstance(m, WrappedTransformer)]
        for body in wrapped if job.compute.activation_checkpointing else []:
            body.gradient_checkpointing_enable({"use_reentrant": False})
        if overlaps_exchange and job.compute.strategy == "fsdp":
            _shard([*blocks, objective], self.device, world_size)
        else:
            objective.to(self.device)
            if overlaps_exchange:
                # No buffer changes in training, and an entity table may have gigabytes.
                self._ddp = nn.parallel.DistributedDataParallel(
                    objective,
                    broadcast_buffers=False,
                    find_unused_parameters=bool(wrapped),
                    gradient_as_bucket_view=True,
                    init_sync=False,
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

    def finish_gradients(self) -> None:
        """Averages them, unless DDP or FSDP has. One that no worker has stays unset."""
        if self._group.size == 1 or self.objective.uses_all_weights:
            return
        weights = list(self.weights.values())
        holders = self._group.sum([weight.grad is not None for weight in weights])
        used = list(compress(weights, holders))
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in used]
        total = nn.utils.parameters_to_vector(gradients)
        torch.distributed.all_reduce(total)
        means = total.div_(self._group.size).split([weight.numel() for weight in used])
        for weight, mean in zip(used, means, strict=True):
            weight.grad = mean.view_as(weight)


def local_shard(tensor: Tensor) -> Tensor:
    """A view of this worker's part of a tensor, which is all of it if it is not sharded."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def full_tensor(tensor: Tensor) -> Tensor:
    """Gathers a tensor that may be sharded. Every worker must call this at the same time."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def copy_full_into(tensor: Tensor, value: Tensor) -> None:
    """Overwrites a tensor that may be sharded. Every worker has the whole `value`."""
    if is_sharded(tensor):
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, tensor.device_mesh, tensor.placements, src_data_rank=None)
    local_shard(tensor).copy_(local_shard(value))


def is_sharded(tensor: Tensor) -> "TypeGuard[DTensor]":
    # `isinstance` would need the class, which is slow to import.
    return hasattr(tensor, "device_mesh")


def _compiles(job: Job, device: torch.device) -> bool:
    if job.compute.compile is not None:
        return job.compute.compile
    settings = job.settings
    is_long = isinstance(settings, NeuralSettings) and (
        settings.steps * settings.batch * settings.length >= MIN_TOKENS_TO_COMPILE
    )
    has_tools = find_spec("triton") and shutil.which("gcc")
    return bool(is_long and has_tools and device.type == "cuda")


def _wrap_forward(block: TransformerBlock, compiles: bool, recomputes: bool) -> None:
    if compiles:
        # DDP would cut the graph at its buckets, which gains nothing within one layer.
        torch._dynamo.config.optimize_ddp = False  # pyright: ignore
        eager, compiled = block.after_attention, torch.compile(block.after_attention, dynamic=True)

        def after_attention(x: Tensor, *others: Any) -> Any:
            # Each of these cases would need a graph of its own.
            is_usual = block.training and torch.is_grad_enabled() and len(x) > 1
            return (compiled if is_usual else eager)(x, *others)

        block.after_attention = after_attention  # pyright: ignore
    if recomputes:
        from torch.utils.checkpoint import checkpoint

        options = {"use_reentrant": False, "context_fn": replay_contexts}
        block.forward = partial(checkpoint, block.forward, **options)  # pyright: ignore


def _shard(modules: list[nn.Module], device: torch.device, world_size: int) -> None:
    """Each module moves to the device as it is sharded, so the whole network is never there."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (world_size,))
    for module in modules:
        fully_shard(module, mesh=mesh)
