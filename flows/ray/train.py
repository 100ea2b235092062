"""Trains one job through Ray Train. Checkpoints are the job's own, so any team can resume them."""

import logging
import os
import re
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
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

from ...schemas.errors import TextmillError, TransientError
from ...trainers import methods
from ...trainers.distributed import ProcessGroup
from ...trainers.job import Job
from ..report.formatting import resources_line

# Ray would wait for as many workers as before. The run's own retry goes on with those that fit.
NO_RETRIES = ray.train.FailureConfig(controller_failure_limit=0, max_preemption_failures=0)
# The others wait while the leader alone scores, exports and uploads. Ray notices if it dies.
FINISHING_TIME = timedelta(days=7)


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see the other GPUs of its node


class _Config(BackendConfig):
    @property
    def backend_cls(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return _SharedGpus


def train_on_ray(job: Job, workers: int, resources: dict[str, float], one_machine: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        here = {"scratch": scratch, "home": str(Path.home())} if one_machine else {}
        # Not TorchTrainer: its rendezvous listens on every interface, and GloVe may need no torch.
        trainer = DataParallelTrainer(
            _work,
            train_loop_config={"job": job, **here},
            backend_config=_Config(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers, use_gpu="GPU" in resources, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name="train",
                storage_path=scratch,
                failure_config=NO_RETRIES,
            ),
        )
        try:
            _off_the_main_thread(trainer.fit)
        except ray.train.TrainingFailedError as error:
            logging.getLogger(__name__).exception("Training %s failed", job.name)
            for failure in getattr(error, "worker_failures", {}).values():
                if isinstance(failure, TextmillError | OSError):
                    raise failure from None
            if re.search("timed out|Insufficient", str(getattr(error, "controller_failure", ""))):
                raise TextmillError(
                    f"{job.name}: Ray found no room for {workers} workers with "
                    f"{resources_line(resources)} each. Lower compute.train.workers, or add nodes."
                ) from None
            raise TransientError(
                f"{job.name}: a training worker failed or was lost. The cause is in the "
                "workspace's logs/textmill.log, and the last checkpoint is kept."
            ) from None


def sees_cuda() -> bool:
    """Ray also counts Apple's and Intel's GPUs, and those that this torch was not built for."""
    import torch

    return torch.cuda.is_available()


def _off_the_main_thread(work: Callable[[], Any]) -> None:
    """There Ray Train would take Ctrl-C for itself, and for good, and answer it with status 0."""
    done: Future[None] = Future()

    def call() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    done.result()


def _work(config: dict[str, Any]) -> None:
    context = ray.train.get_context()
    job = replace(
        config["job"],
        process_group=ProcessGroup(context.get_world_rank(), context.get_world_size()),
    )
    if "home" in config:  # with the user's credentials and caches, unlike Ray's private one
        os.environ["HOME"] = config["home"]
    if on_gpu := bool(ray.get_gpu_ids()) and sees_cuda():
        import torch
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    if job.process_group.size == 1:
        return methods.train(job)
    import torch.distributed as dist

    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
        store=_meet_in(config["scratch"])
        if "scratch" in config
        else _meet_over_tcp(job.process_group),
        rank=job.process_group.rank,
        world_size=job.process_group.size,
    )
    finishing: Any = dist.new_group(backend="gloo", timeout=FINISHING_TIME)
    methods.train(job)
    dist.barrier(finishing)  # nobody leaves while another still needs it
    dist.destroy_process_group()


def _meet_in(folder: str) -> Any:
    dist: Any = import_module("torch.distributed")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    return dist.FileStore(str(Path(folder, "rendezvous")), -1)


def _meet_over_tcp(team: ProcessGroup) -> Any:
    """On the address that Ray uses. Left to itself, gloo often picks loopback."""
    dist: Any = import_module("torch.distributed")
    own = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    if not team.is_rank_zero:
        leader: Any = broadcast_from_rank_zero(None)
        return dist.TCPStore(*leader)
    family = socket.AF_INET6 if ":" in own else socket.AF_INET
    listener = socket.create_server((own, 0), family=family)
    address = broadcast_from_rank_zero((own, listener.getsockname()[1]))
    return dist.TCPStore(
        *address, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
