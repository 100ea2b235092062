"""Trains jobs through Ray Train, on a Ray that listens on loopback and calls nobody."""

import logging
import os
import secrets
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..schemas.errors import TextmillError
from ..schemas.recipe import TrainCompute, cores
from ..trainers import methods
from ..trainers.job import Job
from .guard import descendants, guarding
from .quiet import environment

RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise Ray looks up a route to a public address, and listens on every interface.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    # Ray is here for a few long actors, so it need not start an idle worker for each core.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
}
# Ray keeps the first token that it reads, so all that this process starts share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """Starts Ray on this machine, unless this process has already joined one."""
    with environment(**RAY_ENVIRONMENT), tempfile.TemporaryDirectory(prefix="textmill-") as home:
        import ray
        import ray.train
        from ray._private import ray_constants

        if ray.is_initialized():
            yield
            return
        ray_constants.ENABLE_RAY_CLUSTER = False  # read too early if Ray was already imported
        for name in ("ray", "ray.train", "ray.data"):
            logging.getLogger(name).handlers, logging.getLogger(name).propagate = [], True
        # Even with its statistics off, Ray asks the clouds' metadata addresses where it runs,
        # unless it finds this file in its home folder. So it gets a home of its own, from which
        # packages installed with `pip --user` must still be found.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, ".ray").mkdir(0o700)
        Path(home, ".ray", "auth_token").touch(0o600)
        Path(home, ".ray", "auth_token").write_text(_TOKEN)
        before = descendants()
        try:
            with environment(HOME=home, USERPROFILE=home, PYTHONUSERBASE=site.getuserbase()):
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    object_store_memory=100 << 20,  # the data stays in the workspace
                    configure_logging=False,
                    log_to_driver=False,
                )
            with guarding([*descendants() - before]):  # Ray's agents outlive a killed driver
                yield
        finally:
            ray.shutdown()


class RayTrainer:
    """Starts Ray for the first job that is stale, and keeps it for the others."""

    def __init__(self, compute: TrainCompute):
        workers, threads = compute.layout(spread=True)
        self._cpus = max(cores(), workers * threads)
        self._stack, self._started = ExitStack(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __call__(self, job: Job) -> None:
        if not self._started:
            self._stack.enter_context(local_ray(self._cpus))
            self._started = True
        from ray.train import RunConfig, ScalingConfig, TrainingFailedError
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        with tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
            # Not TorchTrainer: its rendezvous listens on every interface, and GloVe needs no torch.
            trainer = DataParallelTrainer(
                _work,
                train_loop_config={"job": job, "scratch": scratch, "home": str(Path.home())},
                scaling_config=ScalingConfig(
                    num_workers=job.workers, resources_per_worker={"CPU": job.threads}
                ),
                run_config=RunConfig(name="train", storage_path=scratch),
            )
            try:
                _off_the_main_thread(trainer.fit)
            except TrainingFailedError as error:
                for failure in getattr(error, "worker_failures", {}).values():
                    if isinstance(failure, TextmillError | OSError):
                        raise failure from None
                logging.getLogger(__name__).exception("Training %s failed", job.name)
                raise TextmillError(
                    f"{job.name}: a training worker failed or was killed. The cause is in the "
                    "workspace's logs/textmill.log. Run again to go on from the last checkpoint."
                ) from error


def _off_the_main_thread(work: Any) -> None:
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
    import ray.train

    os.environ["HOME"] = config["home"]  # where numba may keep its compiled kernels
    job = replace(config["job"], rank=ray.train.get_context().get_world_rank())
    if job.workers == 1:
        return methods.train(job)
    import torch.distributed as dist

    meeting = Path(config["scratch"], "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, rank=job.rank, world_size=job.workers)
    methods.train(job)
    dist.barrier()
    dist.destroy_process_group()
