"""Joins a Ray cluster, and checks that its nodes can take part in a run."""

import socket
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from ...schemas.config.compute import Compute
from ...schemas.environment import environment
from ...schemas.errors import TextmillError, TransientError
from ..telemetry import RAY_ENVIRONMENT, runtime_env, start_ray

if TYPE_CHECKING:
    from ray import ObjectRef

ANSWER_SECONDS = 20
# The first task on a node may have to install the runtime environment.
FIRST_ANSWER_SECONDS = 900
INSTALL_ADVICE = (
    "Install the same textmill on every node, or name its wheel in compute.runtime_env."
)
_UNEXPECTED_TERMINATION = 2  # Ray's `DeathReason` for a node that stopped answering

RayNode = dict[str, Any]  # as `ray.nodes` gives it


@contextmanager
def connection_to(compute: Compute) -> Iterator[None]:
    """Connects to the recipe's cluster, unless this process is already connected to one."""
    # Within a Ray job, the job's environment and the recipe's are merged.
    with environment(**RAY_ENVIRONMENT, RAY_OVERRIDE_JOB_RUNTIME_ENV="1"):
        import ray

        if ray.is_initialized():
            yield
            return
        try:
            if compute.ray != "auto":  # Ray itself would keep trying for many minutes
                host, _, port = compute.ray.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), ANSWER_SECONDS).close()
            start_ray(compute.ray, runtime_env=runtime_env(compute))
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise TextmillError(
                f"compute.ray: cannot join the cluster at {compute.ray}: {cause}. Run this on one "
                "of its nodes, or name its http:// address."
            ) from None
        try:
            yield
        finally:
            ray.shutdown()


@cache
def code_digest() -> str:
    """A hash of the code that workers run. Version numbers do not tell two checkouts apart."""
    package = Path(__file__).parents[2]
    digest = xxhash.xxh3_64()
    for folder in ("schemas", "transforms", "trainers"):
        for path in sorted((package / folder).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def living_nodes(files: Sequence[str], checked_ids: Container[str]) -> list[RayNode]:
    """The nodes that answer a task. Ray itself goes on listing a lost node for some time.

    A node that has not been checked before must also have this code, and see these files.
    """
    import ray

    digest = code_digest()
    advice = INSTALL_ADVICE

    # An inner function is pickled by value, so it runs even where textmill is not installed.
    def find_problem() -> str | None:
        try:
            from textmill.flows.ray.cluster import code_digest as their_digest  # pyright: ignore
            from textmill.schemas.storage.paths import locate  # pyright: ignore
        except ImportError as error:
            return f"cannot import textmill ({error}). {advice}"
        if their_digest() != digest:
            return f"has another version of textmill. {advice}"
        for file in files:
            if not locate(file).exists():
                return f"cannot see {file}. Use a bucket, or a disk that all nodes share."
        return None

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    checked = [node for node in nodes if node["NodeID"] in checked_ids]
    unchecked = [node for node in nodes if node["NodeID"] not in checked_ids]
    answers = _run_on_each(checked, lambda: None, ANSWER_SECONDS)
    answers += _run_on_each(unchecked, find_problem, FIRST_ANSWER_SECONDS)
    for node, problem in answers:
        if problem:
            raise TextmillError(f"The Ray node {node['NodeManagerAddress']} {problem}")
    return [node for node, _ in answers]


def count_lost_nodes() -> int:
    import ray

    dead = [node for node in ray.nodes() if not node["Alive"]]
    return sum(node.get("DeathReason") == _UNEXPECTED_TERMINATION for node in dead)


def room_for(resources: dict[str, float], nodes: list[RayNode]) -> int:
    """How many workers fit, if nothing else is running."""
    needs = {name: amount for name, amount in resources.items() if amount}
    return sum(
        int(min(node["Resources"].get(name, 0) / amount for name, amount in needs.items()))
        for node in nodes
    )


def _run_on_each(
    nodes: list[RayNode], function: Callable[[], str | None], timeout: float
) -> list[tuple[RayNode, str | None]]:
    """The nodes that answer in time, each with the function's result."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if not nodes:
        return []
    remote: Any = ray.remote(num_cpus=0, max_retries=0)(function)
    strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
    tasks = [remote.options(scheduling_strategy=strategy).remote() for strategy in strategies]
    finished, _ = ray.wait(tasks, num_returns=len(tasks), timeout=timeout)
    answers = []
    for node, task in zip(nodes, tasks, strict=True):
        if task in finished:
            with suppress(TransientError):
                answers.append((node, task_result(task)))
    return answers


def task_result(task: "ObjectRef[Any]") -> Any:
    """A task's result, or its error as the task raised it."""
    from ray import exceptions

    try:
        return task.future().result()
    except exceptions.RayTaskError as error:
        if isinstance(error.cause, TextmillError | OSError):
            raise error.cause from None
        raise error from None
    except exceptions.RuntimeEnvSetupError as error:
        cause = str(error).strip().rpartition("\n")[2].strip()
        raise TextmillError(f"compute.runtime_env cannot be set up: {cause}") from None
    except exceptions.RayError as error:
        cause = str(error).strip().partition("\n")[0]
        raise TransientError(f"A Ray task was lost: {cause}") from None
