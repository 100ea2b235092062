"""Trains one job through Ray Train. Checkpoints are the job's own, so any workers can resume."""

import logging
import os
import re
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from ...schemas.config.tasks import TaskSettings
from ...schemas.errors import TextmillError, TransientError
from ...schemas.memory import use_huge_pages
from ...trainers import methods
from ...trainers.distributed import ProcessGroup
from ...trainers.job import Job
from ...trainers.timing import StepsTimed
from ..engine.backend import Slot
from ..report.formatting import resources_line
from .metrics import reporting_metrics

# Ray would wait for as many workers as before. The run's own retry goes on with those that fit.
NO_RETRIES = ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0)
# The others wait while rank 0 alone scores, exports and uploads. Ray notices if it dies.
FINISHING_TIME = timedelta(days=7)
STOP_POLL_SECONDS = 0.25


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of its node


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _SharedGpus


def train_on_ray(
    job: Job, workers: int, resources: dict[str, float], one_machine: bool, slot: Slot
) -> None:
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        config: dict[str, Any] = {"job": job}
        if one_machine:
            config |= {"scratch": scratch, "home": str(Path.home())}
        # Not TorchTrainer: its rendezvous listens on every interface, and GloVe may need no torch.
        trainer = DataParallelTrainer(
            _work,
            train_loop_config=config,
            backend_config=_Config(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=job.name, storage_path=scratch, failure_config=NO_RETRIES
            ),
        )
        try:
            _off_the_main_thread(trainer.fit, slot)
        except ray.train.TrainingFailedError as error:
            logging.getLogger(__name__).exception("Training %s failed", job.name)
            raise _explained(error, job.name, workers, resources) from None


def _explained(error: Exception, name: str, workers: int, resources: dict[str, float]) -> Exception:
    for failure in getattr(error, "worker_failures", {}).values():
        if isinstance(failure, TextmillError | OSError):
            return failure
    if re.search("timed out|Insufficient", str(getattr(error, "controller_failure", ""))):
        return TextmillError(
            f"{name}: Ray found no room for {workers} workers with {resources_line(resources)} "
            "each. Lower compute.train.workers, or add nodes."
        )
    return TransientError(
        f"{name}: a training worker failed or was lost. The cause is in the workspace's "
        "logs/textmill.log, and the last checkpoint is kept."
    )


def sees_cuda() -> bool:
    """Ray also counts Apple's and Intel's GPUs, and those that this torch was not built for."""
    import torch

    return torch.cuda.is_available()


def _off_the_main_thread(fit: Callable[[], object], slot: Slot) -> None:
    """There Ray Train would take Ctrl-C for itself, and for good, and answer it with status 0."""
    done: Future[object] = Future()

    def call() -> None:
        try:
            done.set_result(fit())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    while not wait([done], STOP_POLL_SECONDS).done:
        slot.raise_if_stopping()
    done.result()


def _work(config: dict[str, Any]) -> None:
    """What each of Ray Train's workers runs."""
    use_huge_pages()
    context = ray.train.get_context()
    group = ProcessGroup(context.get_world_rank(), context.get_world_size())
    job = replace(config["job"], process_group=group)
    if "home" in config:  # with the user's credentials and caches, unlike Ray's private one
        os.environ["HOME"] = config["home"]
    on_gpu = bool(ray.get_gpu_ids()) and sees_cuda()
    if on_gpu:
        import torch
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    with (
        _torch_distributed(job, on_gpu, config.get("scratch")),
        reporting_metrics(job),
        suppress(StepsTimed),
    ):
        methods.train(job)


@contextmanager
def _torch_distributed(job: Job, on_gpu: bool, scratch: str | None) -> Iterator[None]:
    """Workers on one machine meet in its `scratch` folder. A single one imports no torch."""
    group = job.process_group
    if group.size == 1:
        yield
        return
    import torch.distributed as dist

    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
        store=_meet_in(scratch) if scratch else _meet_over_tcp(group),
        rank=group.rank,
        world_size=group.size,
        # In a task, rank 0 alone also scores between the steps.
        timeout=FINISHING_TIME if isinstance(job.settings, TaskSettings) else None,
    )
    finishing: Any = dist.new_group(backend="gloo", timeout=FINISHING_TIME)
    yield
    dist.barrier(finishing)  # nobody leaves while another still needs it
    dist.destroy_process_group()


def _meet_in(folder: str) -> Any:
    dist: Any = import_module("torch.distributed")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    return dist.FileStore(str(Path(folder, "rendezvous")), -1)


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
