"""Submits a run to a cluster as a Ray job, and follows it through the lines that the job prints.

Only the cluster has to reach the sources and the workspace.
"""

import base64
import json
import signal
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ...schemas.config.loading import load_recipe, recipe_fields
from ...schemas.config.recipe import Recipe
from ...schemas.environment import environment
from ...schemas.errors import TextmillError
from ...schemas.plugins import CodeSnapshot
from ..engine.observer import Observer
from ..engine.run_options import RunOptions
from ..engine.runner import Result
from ..telemetry import runtime_env
from .backend import run_with_ray_backend
from .job_events import MARK, Event, EventPrinter, relay

POLL_SECONDS = 1.0
# So long may the dashboard be out of reach before the run gives up on its job.
SILENCE_SECONDS = 300


def submit(recipe: Recipe, options: RunOptions, observer: Observer, wait: bool) -> Result:
    inside = load_recipe(recipe, ["compute.ray=auto", "compute.runtime_env={}"])
    sent = {"recipe": recipe_fields(inside), "options": options.to_json(), "wait": wait}
    sent["code"] = CodeSnapshot.installed().modules if recipe.code else {}
    # Users' text never meets the job's shell.
    encoded = base64.urlsafe_b64encode(zlib.compress(json.dumps(sent).encode())).decode()
    try:
        from ray.job_submission import JobSubmissionClient

        with environment(RAY_API_SERVER_ADDRESS=recipe.compute.ray):  # else RAY_ADDRESS would win
            client = JobSubmissionClient(recipe.compute.ray)
        job = client.submit_job(
            entrypoint=f"python -P -m {__name__} {encoded}", runtime_env=runtime_env(recipe.compute)
        )
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise TextmillError(
            f"compute.ray: cannot submit a job to {recipe.compute.ray}: {cause}."
        ) from None
    try:
        observer.say(f"Submitted the Ray job {job} to {recipe.compute.ray}")
        return relay(_events(client, job), observer)
    except BaseException:
        with suppress(Exception):
            client.stop_job(job)
        raise


def _events(client: Any, job: str) -> Iterator[Event]:
    """Never ends: a job that stops before its result is an error."""
    taken, heard = 0, time.monotonic()
    while True:
        try:
            info, log = client.get_job_info(job), client.get_job_logs(job)
            heard = time.monotonic()
        except (OSError, RuntimeError) as error:
            if time.monotonic() - heard > SILENCE_SECONDS:
                raise TextmillError(f"Lost touch with the Ray job {job}: {error}") from None
            time.sleep(5 * POLL_SECONDS)
            continue
        lines = log.split("\n")[:-1]
        events = [line.partition(MARK)[2] for line in lines if line.startswith(MARK)]
        yield from (Event(*json.loads(event)) for event in events[taken:])
        taken = max(taken, len(events))
        if info.status.is_terminal():
            others = [line for line in lines if line.strip() and not line.startswith(MARK)]
            last = (others or str(info.message).split("\n"))[-1][:300]
            raise TextmillError(
                f"The Ray job {job} {info.status.lower()}: {last}\nThe `python` of every node "
                f"must have this textmill. `ray job logs {job}` has the whole output."
            )
        time.sleep(POLL_SECONDS + len(log) / 1e6)


def _run_as_job(encoded: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # a stopped job frees the workspace
    sent = json.loads(zlib.decompress(base64.urlsafe_b64decode(encoded)))
    CodeSnapshot.from_json(sent["code"]).install()
    printer = EventPrinter()
    try:
        recipe = load_recipe(sent["recipe"])
        result = run_with_ray_backend(recipe, RunOptions(**sent["options"]), printer, sent["wait"])
    except (TextmillError, OSError) as error:
        printer.emit("error", str(error))
        sys.exit(2)
    printer.emit_result(result)


if __name__ == "__main__":
    _run_as_job(sys.argv[1])
