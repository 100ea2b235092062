"""Where and how wide the work runs. None of it is part of any key."""

import re
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ..machine import cores
from ..memory import TASK_BYTES, memory_here
from .settings import Names, Settings

Resources = dict[str, Annotated[float, Field(gt=0)]]
_RESOURCES = "Ray resources that each worker asks for, such as `{memory: 8e9}` or a cluster's own."


class DataCompute(Settings):
    """Resources of the data stages."""

    workers: int | None = Field(
        default=None,
        ge=1,
        description="Partitions worked on at once. Unset: as many as the machine or the "
        "cluster has room for.",
    )
    resources: Resources = Field(default={}, description=_RESOURCES)


class TrainCompute(Settings):
    """Resources of training."""

    workers: int = Field(
        default=1,
        ge=1,
        description="Ray Train workers, each with one GPU where there are any. Under `--local` "
        "one process has the threads of all of them.",
    )
    threads: int | None = Field(
        default=None,
        ge=1,
        description="Threads of each worker. Unset: its share of this machine's cores, or 1 on "
        "a cluster.",
    )
    resources: Resources = Field(default={}, description=_RESOURCES)
    device: Literal["auto", "cpu", "cuda", "mps"] = Field(
        default="auto",
        description="Where networks train: `cpu`, `cuda` or `mps`. `auto` takes a CUDA GPU, else "
        "Apple's MPS for a single worker, else the CPU. Word vectors take no GPU unasked.",
    )
    vectors: Literal["auto", "kernels", "torch"] = Field(
        default="auto",
        description="What skip-gram, CBOW and GloVe train in: `kernels` for CPUs, or `torch`. "
        "`auto` is `torch` where `device` is `cuda` or `mps`.",
    )
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto",
        description="Of the matrix products: `fp32` or `bf16`. Weights are always 32-bit. `auto` "
        "is `bf16` on a CUDA GPU that has it.",
    )
    strategy: Literal["ddp", "fsdp"] = Field(
        default="ddp",
        description="With `ddp` every worker holds the whole network. `fsdp` divides the weights, "
        "gradients and optimiser among them.",
    )
    compile: bool = Field(default=False, description="Run each layer through `torch.compile`.")
    activation_checkpointing: bool = Field(
        default=False, description="Saves memory by computing each layer again for its gradient."
    )

    @property
    def vectors_in_torch(self) -> bool:
        return self.vectors == "torch" or (
            self.vectors == "auto" and self.device in ("cuda", "mps")
        )

    def threads_here(self) -> int:
        """Of each worker, where all share this machine."""
        return self.threads or max(1, cores() // self.workers)


class Compute(Settings):
    """Where and how wide the work runs. No part of any key."""

    ray: str = Field(
        default="local",
        description="`local` starts Ray on this machine. `auto` or `HOST:PORT` joins a cluster "
        "from one of its nodes. `http://HOST:8265` submits the run to it as a Ray job.",
    )
    runtime_env: dict[str, Any] = Field(
        default={}, description="Ray's runtime environment on a cluster, such as `{pip: [WHEEL]}`."
    )
    beam: Names = Field(
        default=[],
        description="Beam's own pipeline options, such as `[--runner=FlinkRunner]`. The data "
        "stages then run there.",
    )
    memory: str | None = Field(
        default=None,
        description="What the work may take on one machine, such as `4GB`. Beyond it, fewer "
        "partitions are worked on at once and GloVe's counts stay on the disk. Unset: half of "
        "the machine's.",
    )
    concurrency: int | None = Field(
        default=None,
        ge=1,
        description="The most stages and models that run at the same time. Unset, as many run as "
        "have room, given each one's workers and threads. `--local` runs one at a time.",
    )
    data: DataCompute = DataCompute()
    train: TrainCompute = TrainCompute()

    def data_workers_here(self) -> int:
        return max(1, min(self.data.workers or cores(), memory_here(self.memory) // TASK_BYTES))

    @property
    def submits_a_job(self) -> bool:
        return self.ray.startswith(("http://", "https://"))

    @field_validator("ray")
    @classmethod
    def _is_an_address(cls, address: str) -> str:
        if address.startswith("ray://"):
            raise ValueError("Ray Train does not work through Ray Client. Use http://HOST:8265")
        if not re.fullmatch(r"local|auto|https?://[^\s/@]+(/\S*)?|[^\s/]+:\d{1,5}", address):
            raise ValueError(f"{address!r} is none of local, auto, HOST:PORT and http://HOST:PORT")
        return address

    @field_validator("memory")
    @classmethod
    def _is_a_size(cls, size: str | None) -> str | None:
        with suppress(ValueError):
            if size is None or memory_here(size) >= 10**6:
                return size
        raise ValueError(f"{size!r} is no amount of memory such as 4GB or 512MiB")

    @field_validator("beam")
    @classmethod
    def _names_a_runner(cls, options: list[str]) -> list[str]:
        if options and not any(re.match(r"--runner\b", option) for option in options):
            raise ValueError("the options must name a runner, such as --runner=FlinkRunner")
        return options
