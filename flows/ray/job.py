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
from contextlib import contextmanager, suppress
from typing import Any

from ...schemas.config.loading import load_recipe, recipe_fields
from ...schemas.config.recipe import Recipe
from ...schemas.environment import environment
from ...schemas.errors import TextmillError
from ...schemas.plugins import CodeSnapshot
from ...schemas.storage.paths import locate
from ..engine.observer import Observer, Outcome, Progress
from ..engine.run_options import RunOptions
from ..engine.runner import Result
from ..telemetry import runtime_env

MARK = "textmill-event "
POLL_SECONDS, PROGRESS_SECONDS = 1.0, 3.0
# So long may the dashboard be out of reach before the run gives up on its job.
SILENCE_SECONDS = 300

Event = tuple[str, Any]


def submit(recipe: Recipe, order: RunOptions, observer: Observer, wait: bool) -> Result:
    inside = load_recipe(recipe, ["compute.ray=auto", "compute.runtime_env={}"])
    sent = {"recipe": recipe_fields(inside), "order": order.plain(), "wait": wait}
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
        return _relay(_events(client, job), observer)
    except BaseException:
        with suppress(Exception):
            client.stop_job(job)
        raise


def _relay(events: Iterator[Event], observer: Observer) -> Result:
    def until(*kinds: str) -> Event:
        while (event := next(events))[0] not in kinds:
            match event:
                case "say", text:
                    observer.say(text)
                case "warn", text:
                    observer.warn(text)
                case "progress", fields:
                    observer.advance(Progress(*fields))
                case "error", message:
                    raise TextmillError(message)
        return event

    while (event := until("start", "result"))[0] == "start":
        observer.follow(event[1], lambda: Outcome(**until("outcome")[1]))
    result = event[1]
    models = {name: locate(place) for name, place in result["models"].items()}
    return Result(**result | {"models": models, "report": locate(result["report"])})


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
        yield from (tuple(json.loads(event)) for event in events[taken:])
        taken = max(taken, len(events))
        if info.status.is_terminal():
            others = [line for line in lines if line.strip() and not line.startswith(MARK)]
            last = (others or str(info.message).split("\n"))[-1][:300]
            raise TextmillError(
                f"The Ray job {job} {info.status.lower()}: {last}\nThe `python` of every node "
                f"must have this textmill. `ray job logs {job}` has the whole output."
            )
        time.sleep(POLL_SECONDS + len(log) / 1e6)


class _Printer(Observer):
    def __init__(self) -> None:
        self._out, self._advanced = sys.stdout, 0.0

    def emit(self, kind: str, value: Any) -> None:
        self._out.write(f"\n{MARK}{json.dumps([kind, value])}\n")
        self._out.flush()

    def say(self, text: str) -> None:
        self.emit("say", text)

    def warn(self, text: str) -> None:
        self.emit("warn", text)

    def advance(self, progress: Progress) -> None:
        if not progress.total or time.monotonic() - self._advanced > PROGRESS_SECONDS:
            self._advanced = time.monotonic()
            self.emit("progress", progress)

    def finished(self, outcome: Outcome) -> None:
        self.emit("outcome", outcome.model_dump())

    @contextmanager
    def working(self, name: str) -> Iterator[None]:
        self.emit("start", name)
        yield


def _be_the_job(encoded: str) -> None:
    from ..api import run_on_ray

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # a stopped job frees the workspace
    sent, printer = json.loads(zlib.decompress(base64.urlsafe_b64decode(encoded))), _Printer()
    CodeSnapshot.from_json(sent["code"]).install()
    try:
        result = run_on_ray(
            load_recipe(sent["recipe"]), RunOptions(**sent["order"]), printer, sent["wait"]
        )
    except (TextmillError, OSError) as error:
        printer.emit("error", str(error))
        sys.exit(2)
    places = {"models": {n: str(p) for n, p in result.models.items()}, "report": str(result.report)}
    printer.emit("result", vars(result) | places)


if __name__ == "__main__":
    _be_the_job(sys.argv[1])
