"""Where the work runs, and with how many workers. None of this is part of any cache key."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ..machine import cores
from ..memory import TASK_BYTES, memory_budget
from .settings import Settings, StringList

Resources = dict[str, Annotated[float, Field(gt=0)]]
_RESOURCES_DESCRIPTION = (
    "The Ray resources that each worker requests, such as `{memory: 8e9}` or a cluster's custom "
    "resources."
)


class DataCompute(Settings):
    """The resources of the data stages."""

    workers: int | None = Field(
        default=None,
        ge=1,
        description="The number of partitions that are processed in parallel. If unset, it is as "
        "many as the machine or the cluster has room for.",
    )
    resources: Resources = Field(default={}, description=_RESOURCES_DESCRIPTION)


class TrainCompute(Settings):
    """The resources of training."""

    workers: int = Field(
        default=1,
        ge=1,
        description="The number of Ray Train workers, each of which gets one GPU if there are any. "
        "Under `--local`, one process has the threads of all of them.",
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        description="The number of threads of each training worker. If unset, it is the worker's "
        "share of this machine's cores, or 1 on a cluster.",
    )
    resources: Resources = Field(default={}, description=_RESOURCES_DESCRIPTION)
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        default="auto",
        description="The device that networks train on: `cpu`, `cuda` or `mps`. `auto` takes a "
        "CUDA GPU, or else Apple's MPS for a single worker, or else the CPU. Word vectors use a "
        "GPU only if one is named here.",
    )
    vectors: Literal["auto", "kernels", "torch"] = Field(
        default="auto",
        description="The implementation that trains skip-gram, CBOW and GloVe: `kernels` for CPUs, "
        "or `torch`. `auto` is `torch` if `device` is `cuda` or `mps`.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="The precision of matrix products: `fp32`, or `bf16` for mixed precision. "
        "Weights are always 32-bit. `auto` is `bf16` on a CUDA GPU that supports it.",
    )
    strategy: Literal["ddp", "fsdp"] = Field(
        default="ddp",
        description="The kind of data parallelism. With `ddp`, every worker holds the whole "
        "network. `fsdp` shards the weights, gradients and optimiser state across the workers.",
    )
    compile: bool | None = Field(
        default=None,
        description="Compile each layer with `torch.compile`. If unset, it does so for a training "
        "of a billion tokens or more on a CUDA GPU, where Triton and gcc are installed.",
    )
    profile: bool = Field(
        default=False,
        description="Record three steps of each network with torch's profiler, after ten others.",
    )
    activation_checkpointing: bool = Field(
        default=False,
        description="Save memory by recomputing each layer's activations in the backward pass, "
        "which is also called gradient checkpointing.",
    )

    @property
    def vectors_in_torch(self) -> bool:
        if self.vectors == "auto":
            return self.device in ("cuda", "mps")
        return self.vectors == "torch"

    def local_threads(self) -> int:
        """Returns each worker's number of threads, when all workers share this machine."""
        return self.threads or max(1, cores() // self.workers)


class Compute(Settings):
    """Where the work runs, and with how many workers. It is not part of any cache key."""

    ray: str = Field(
        default="local",
        description="The Ray cluster to run on. `local` starts Ray on this machine. `auto` or "
        "`HOST:PORT` joins a cluster from one of its nodes. `http://HOST:8265` submits the run to "
        "a cluster as a Ray job.",
    )
    runtime_env: dict[str, Any] = Field(
        default={},
        description="The runtime environment that Ray sets up on a cluster, such as `{pip: "
        "[WHEEL]}`.",
    )
    beam: StringList = Field(
        default=[],
        description="Pipeline options for Beam, such as `[--runner=FlinkRunner]`. The data stages "
        "then run on that runner.",
    )
    memory: str | None = Field(
        default=None,
        description="The memory budget on one machine, such as `4GB`. To stay within it, fewer "
        "partitions are processed in parallel and GloVe's counts stay on the disk. If unset, it is "
        "half of the machine's memory.",
    )
    concurrency: int | None = Field(
        default=None,
        ge=1,
        description="The most stages and models that run at the same time. Unset, as many run as "
        "have room for their workers and threads, up to 16. `--local` runs one at a time.",
    )
    data: DataCompute = DataCompute()
    train: TrainCompute = TrainCompute()

    def local_data_workers(self) -> int:
        """Returns how many partitions this machine's cores and memory allow at once."""
        fitting_in_memory = memory_budget(self.memory) // TASK_BYTES
        return max(1, min(self.data.workers or cores(), fitting_in_memory))

    @property
    def submits_a_job(self) -> bool:
        return self.ray.startswith(("http://", "https://"))

    @field_validator("ray")
    @classmethod
    def _check_address(cls, address: str) -> str:
        if address.startswith("ray://"):
            raise ValueError("Ray Train does not work through Ray Client. Use http://HOST:8265")
        if not re.fullmatch(r"local|auto|https?://[^\s/@]+(/\S*)?|[^\s/]+:\d{1,5}", address):
            raise ValueError(f"{address!r} is none of local, auto, HOST:PORT and http://HOST:PORT")
        return address

    @field_validator("memory")
    @classmethod
    def _check_size(cls, size: str | None) -> str | None:
        with suppress(ValueError):
            if size is None or memory_budget(size) >= 10**6:
                return size
        raise ValueError(f"{size!r} is no amount of memory such as 4GB or 512MiB")

    @field_validator("beam")
    @classmethod
    def _check_runner(cls, options: list[str]) -> list[str]:
        if options and not any(re.match(r"--runner\b", option) for option in options):
            raise ValueError("the options must name a runner, such as --runner=FlinkRunner")
        return options
