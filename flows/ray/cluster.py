"""Joins a Ray cluster, and checks that its nodes can take part in a run."""

import socket
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import xxhash

from ...schemas.config.compute import Compute
from ...schemas.environment import environment
from ...schemas.errors import TextmillError, TransientError
from ..telemetry import RAY_ENVIRONMENT, runtime_env, start_ray

ANSWER_SECONDS = 20
# The first task on a node may have to install the runtime environment.
FIRST_ANSWER_SECONDS = 900
INSTALL_ADVICE = (
    "Install the same textmill on every node, or name its wheel in compute.runtime_env."
)

RayNode = dict[str, Any]  # as `ray.nodes` gives it


@contextmanager
def joined(compute: Compute) -> Iterator[None]:
    """If this process has already joined a Ray, that one is used."""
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
    """Versions do not tell two checkouts apart, and a stage's bytes depend on its code."""
    here, digest = Path(__file__).parents[2], xxhash.xxh3_64()
    for folder in ("schemas", "transforms", "trainers"):
        for path in sorted((here / folder).rglob("*.py"), key=Path.as_posix):
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def living_nodes(files: Sequence[str], known: Container[str]) -> list[RayNode]:
    """Those that answer, since Ray goes on listing a lost one for some time.

    One whose id is not `known` must also have this code, and see these files.
    """
    import ray

    def look() -> str | None:  # an inner function travels whole, even to where textmill is absent
        try:
            from textmill.flows.ray.cluster import code_digest as their_digest  # pyright: ignore
            from textmill.schemas.storage.paths import locate  # pyright: ignore
        except ImportError as error:
            return f"cannot import textmill ({error}). {install}"
        if their_digest() != digest:
            return f"has another version of textmill. {install}"
        for file in files:
            if not locate(file).exists():
                return f"cannot see {file}. Use a bucket, or a disk that all nodes share."
        return None

    digest, install = code_digest(), INSTALL_ADVICE
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    old, new = ([n for n in nodes if (n["NodeID"] in known) == is_old] for is_old in (True, False))
    answers = _ask(old, lambda: None, ANSWER_SECONDS) + _ask(new, look, FIRST_ANSWER_SECONDS)
    for node, complaint in answers:
        if complaint:
            raise TextmillError(f"The Ray node {node['NodeManagerAddress']} {complaint}")
    return [node for node, _ in answers]


def room_for(resources: dict[str, float], nodes: list[RayNode]) -> int:
    """How many workers fit, if nothing else is running."""
    return sum(
        int(min(node["Resources"].get(name, 0) / n for name, n in resources.items() if n))
        for node in nodes
    )


def _ask(
    nodes: list[RayNode], question: Callable[[], Any], seconds: float
) -> list[tuple[RayNode, Any]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ask: Any = ray.remote(num_cpus=0, max_retries=0)(question)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    asked = [ask.options(scheduling_strategy=place).remote() for place in places]
    ready = ray.wait(asked, num_returns=len(asked), timeout=seconds)[0] if asked else []
    answers = []
    for node, answer in zip(nodes, asked, strict=True):
        with suppress(TransientError):
            answers += [(node, result_of(answer))] if answer in ready else []
    return answers


def result_of(task: Any) -> Any:
    """A task's result, or its error as the task raised it."""
    from ray import exceptions

    try:
        return task.future().result()
    except exceptions.RayTaskError as error:
        raise error.cause if isinstance(error.cause, TextmillError | OSError) else error from None
    except exceptions.RuntimeEnvSetupError as error:
        cause = str(error).strip().rpartition("\n")[2].strip()
        raise TextmillError(f"compute.runtime_env cannot be set up: {cause}") from None
    except exceptions.RayError as error:
        cause = str(error).strip().partition("\n")[0]
        raise TransientError(f"A Ray task was lost: {cause}") from None
