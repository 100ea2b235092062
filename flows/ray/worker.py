"""What each of Ray Train's workers runs: it joins the others, and trains the jobs that it gets."""

import gc
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.collective import broadcast_from_rank_zero

from ...schemas.config.tasks import TaskSettings
from ...schemas.memory import release_memory, use_huge_pages
from ...trainers import methods
from ...trainers.distributed import ProcessGroup
from ...trainers.job import Job
from ...trainers.timing import StepsTimed
from .metrics import reporting_metrics

# The others wait while rank 0 alone scores, exports and uploads. Ray notices if it dies.
FINISHING_TIME = timedelta(days=7)


@dataclass(frozen=True)
class Machine:
    """The driver's machine, if all workers are on it."""

    scratch: Path
    home: Path  # with the user's credentials and caches, unlike Ray's private one


def train_jobs(config: dict[str, Any]) -> None:
    jobs: Iterable[Job] = config["jobs"]
    machine: Machine | None = config["machine"]
    use_huge_pages()
    gc.set_threshold(200_000)  # Collecting among the objects of imports takes a fifth of the time.
    if machine:
        os.environ["HOME"] = str(machine.home)
    context = ray.train.get_context()
    group = ProcessGroup(context.get_world_rank(), context.get_world_size())
    on_gpu = bool(ray.get_gpu_ids()) and sees_cuda()
    if on_gpu:
        import torch
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())

    for number, job in enumerate(jobs):
        job = replace(job, process_group=group)
        rendezvous = machine and machine.scratch / f"rendezvous-{number}"
        with (
            _torch_distributed(job, on_gpu, rendezvous),
            reporting_metrics(job),
            suppress(StepsTimed),
        ):
            methods.train(job)
        _free_memory(on_gpu)


def sees_cuda() -> bool:
    """Ray also counts Apple's and Intel's GPUs, and those that this torch was not built for."""
    import torch

    return torch.cuda.is_available()


def _free_memory(on_gpu: bool) -> None:
    """The worker may wait for its next job while data stages run."""
    gc.collect()
    release_memory()
    if on_gpu:
        import torch

        torch.cuda.empty_cache()


@contextmanager
def _torch_distributed(job: Job, on_gpu: bool, rendezvous: Path | None) -> Iterator[None]:
    """Workers on one machine meet in the file `rendezvous`. A single one imports no torch."""
    group = job.process_group
    if group.size == 1:
        yield
        return
    import torch.distributed as dist

    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
        store=_meet_in(rendezvous) if rendezvous else _meet_over_tcp(group),
        rank=group.rank,
        world_size=group.size,
        # In a task, rank 0 alone also scores between the steps.
        timeout=FINISHING_TIME if isinstance(job.settings, TaskSettings) else None,
    )
    finishing: Any = dist.new_group(backend="gloo", timeout=FINISHING_TIME)
    yield
    dist.barrier(finishing)  # nobody leaves while another still needs it
    dist.destroy_process_group()


def _meet_in(file: Path) -> Any:
    dist: Any = import_module("torch.distributed")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    return dist.FileStore(str(file), -1)


def _meet_over_tcp(group: ProcessGroup) -> Any:
    """On the address that Ray uses. Left to itself, gloo often picks loopback."""
    dist: Any = import_module("torch.distributed")
    host = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if not group.is_rank_zero:
        rank_zero: Any = broadcast_from_rank_zero(None)
        return dist.TCPStore(*rank_zero)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family)
    address = broadcast_from_rank_zero((host, listener.getsockname()[1]))
    return dist.TCPStore(
        *address, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
