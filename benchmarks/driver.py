"""The driver's own share of the work on a large knowledge base, and what it sends to tasks."""

import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from .entities import large_base_recipe, write_entities
from .harness import Benchmark, Clock, Contender, Setting


def drive(name: str, setting: Setting, clock: Clock) -> str:
    """Other processes make every call of a step, and are sent what Ray's tasks would be."""
    from textmill.flows.engine.backend import Backend
    from textmill.flows.engine.runner import Run
    from textmill.flows.terminal import Terminal
    from textmill.schemas.config.loading import load_recipe
    from textmill.transforms.engine.pool import Pool
    from textmill.transforms.engine.processes import WorkerProcesses

    workers = WorkerProcesses(setting.threads, steps=[])
    task_bytes: list[int] = []
    node_bytes: dict[str, int] = {}

    def send(*call: Any) -> Any:
        *own, shared = call
        task_bytes.append(len(cloudpickle.dumps(own)))
        if shared.digest not in node_bytes:
            node_bytes[shared.digest] = len(cloudpickle.dumps(shared))
        return workers.call(*call)

    class SendingBackend(Backend):
        def _run_stage(self, transform: Any, inputs: Any) -> Any:
            return Pool(setting.threads, send=send).run(transform, *inputs)

    recipe, terminal = load_recipe(large_base_recipe(name, setting)), Terminal()
    with clock.running():
        Run(recipe).execute(SendingBackend(recipe.compute, terminal), terminal)
    workers.close()
    # `getrusage` would also count the peak of the process that started this one.
    [peak_kb] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return (
        f"The driver takes {time.process_time():.1f} s and {int(peak_kb) * 1024 / 1e9:.2f} GB. It "
        f"sends {len(task_bytes):,} tasks up to {max(task_bytes) / 1e3:.0f} kB each, "
        f"{sum(task_bytes) / 1e6:.2f} MB in all, and {sum(node_bytes.values()) / 1e6:.2f} MB a node"
    )


ENTITIES = Benchmark(
    "entities and mentions, with every step in a worker process",
    partial(write_entities, 10_000_000),
    {
        "textmill on ten million": Contender(partial(drive, "entities-10000000.tsv")),
        "two entities": Contender(partial(drive, "two.tsv")),
    },
)
