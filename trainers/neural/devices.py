"""Chooses the device and the precision that a network trains in, and moves arrays there."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from ...schemas.config.compute import TrainCompute
from ...schemas.errors import TextmillError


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


def autocast_for(device: torch.device, compute: TrainCompute) -> AbstractContextManager[object]:
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if compute.precision == "bf16" or (compute.precision == "auto" and has_bf16):
        return torch.autocast(device.type, torch.bfloat16)
    return nullcontext()


@contextmanager
def memory_advice(name: str) -> Iterator[None]:
    """Turns an out-of-memory error into advice on the settings of the model of this name."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise TextmillError(
            f"{name}: the GPU is out of memory. Lower models.{name}.micro_batch, which leaves the "
            "result as it is, or set compute.train.activation_checkpointing or strategy: fsdp."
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
