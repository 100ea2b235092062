"""How fast a training runs, and what holds it up. The figures are those of the first worker."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch
from torch import nn

from ...schemas.methods.neural import NeuralSettings
from ...schemas.storage.atomic import atomic_write
from ..job import Job
from .loading import LoadedStep
from .parallelize import Replica

# The makers' figures for dense bf16, by the first part of the device's name that fits.
PEAK_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200": 989, "A100": 312}
STEPS_BEFORE_PROFILE = 10
PROFILED_STEPS = 3


class Speedometer:
    def __init__(self, job: Job[NeuralSettings], network: Replica):
        self._job = job
        self._device = network.device
        modules = list(network.objective.modules())
        self._layer_weights = sum(m.weight.numel() for m in modules if isinstance(m, nn.Linear))
        self._restart()

    def count(self, step: LoadedStep) -> None:
        self._steps += 1
        self._tokens += step.tokens
        self._seconds_waited += step.seconds_waited

    def read(self) -> dict[str, float]:
        """The figures since the last call. Validation and checkpoints count as time too."""
        job = self._job
        seconds = time.perf_counter() - self._started
        figures = {
            "examples_per_second": self._steps * job.settings.batch / seconds,
            "data_wait": self._seconds_waited / seconds,
            "peak_memory_gb": self._peak_bytes() / 1e9,
        }
        if self._tokens:
            figures["tokens_per_second"] = self._tokens * job.process_group.size / seconds
        if self._device.type == "cpu":
            busy_seconds = time.process_time() - self._cpu_started
            figures["utilisation"] = min(1.0, busy_seconds / seconds / job.threads)
        elif self._tokens and (peak := peak_flops(self._device)):
            figures["utilisation"] = 6 * self._layer_weights * self._tokens / seconds / peak
        self._restart()
        return {f"speed/{name}": float(f"{value:.3g}") for name, value in figures.items()}

    def _restart(self) -> None:
        self._steps = self._tokens = 0
        self._seconds_waited = 0.0
        self._started, self._cpu_started = time.perf_counter(), time.process_time()

    def _peak_bytes(self) -> int:
        """The loop keeps the memory that it frees, so the process is as large as it has been."""
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device)
        return psutil.Process().memory_info().rss


def peak_flops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((1e12 * peak for known, peak in PEAK_TFLOPS.items() if known in name), None)


@contextmanager
def profiling(job: Job) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each step. Under `profile`, a few steps are recorded."""
    if not (job.compute.profile and job.process_group.is_rank_zero):
        yield lambda: None
        return

    def save(profiler: torch.profiler.profile) -> None:
        location = job.folder / "profile.json"
        with atomic_write(location) as path:
            profiler.export_chrome_trace(str(path))
        job.notices.append(f"A profile of its steps is in {location}. Perfetto opens it.")

    waits = STEPS_BEFORE_PROFILE - 1
    schedule = torch.profiler.schedule(wait=waits, warmup=1, active=PROFILED_STEPS, repeat=1)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=save) as profiler:
        yield profiler.step
