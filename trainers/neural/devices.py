"""Chooses the device and the precision that a network trains in, and moves arrays there."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ...schemas.config.compute import TrainCompute
from ...schemas.errors import GpuMemoryError, TextmillError


def choose_device(compute: TrainCompute, workers: int) -> torch.device:
    is_available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available() and workers == 1,  # It has no collectives.
        "cpu": True,
    }
    name = compute.device
    if name == "auto":
        name = next(device for device in is_available if is_available[device])
    if not is_available[name]:
        condition = " for more than one worker" if name == "mps" and workers > 1 else ""
        raise TextmillError(
            f"compute.train.device is {name}, but torch {torch.__version__} finds no such "
            f"device{condition}. Set it to auto."
        )
    return torch.device(name, torch.cuda.current_device()) if name == "cuda" else torch.device(name)


def move_networks(model: object, name: str) -> None:
    """Moves the networks of an opened model to `auto`, or to a device as torch names it."""
    try:
        device = choose_device(TrainCompute(), 1) if name == "auto" else torch.device(name)
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise TextmillError(
            f"torch {torch.__version__} finds no device {name!r}. Choose auto, cpu, cuda or mps."
        ) from None
    for part in vars(model).values():
        if isinstance(part, torch.nn.Module):
            part.to(device)


def autocast_for(device: torch.device, compute: TrainCompute) -> AbstractContextManager[object]:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if compute.precision == "bf16" or (compute.precision == "auto" and has_bf16):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """An LSTM needs it: under any autocast, cuDNN takes fp16, in which its gradients vanish."""
    return torch.autocast(device.type, enabled=False)


def widened(values: Tensor) -> Tensor:
    """At 32 bits or more. CUDA's autocast leaves a cross-entropy's softmax in half precision."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


@contextmanager
def memory_advice(name: str) -> Iterator[None]:
    """Turns an out-of-memory error into advice on the settings of the model of this name."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise GpuMemoryError(
            f"{name}: the GPU is out of memory. Set compute.train.activation_checkpointing or "
            "strategy: fsdp, or lower its length or any micro_batch above 1."
        ) from None
    except RuntimeError as error:
        if not re.search("DefaultCPUAllocator|MPS backend out of memory", str(error)):
            raise
        raise TextmillError(
            f"{name}: this machine is out of memory. Lower its micro_batch, which leaves the "
            "result as it is, or make the network or its length smaller."
        ) from None


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Copies values to the device, without waiting for a GPU to finish its queued work."""
    tensor = torch.as_tensor(values, device="cpu")
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def seed_torch(device: torch.device, *entropy: int) -> None:
    """Seeds torch's generators for the CPU and the device with a hash of these numbers."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
