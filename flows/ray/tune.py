"""Runs the trials of a search through Ray Tune, whose ASHA scheduler stops the poor ones early."""

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from ...schemas.environment import environment
from ...schemas.errors import DivergedError, TextmillError
from ...schemas.memory import use_huge_pages
from ...schemas.workspace.searches import REDUCTION
from ...trainers.trials import Trial, TrialResult

TUNE_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Otherwise Ctrl-C would end a search as if it were whole.
}


class _Progress(tune.Callback):
    def __init__(self, report: Callable[[int], None]):
        self._report = report
        self._done = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its settings for a later restore, and an observer cannot be pickled."""
        return tune.Callback, ()

    def on_trial_complete(self, *_: Any, **__: Any) -> None:  # pyright: ignore
        self._done += 1
        self._report(self._done)


def run_trials(
    trials: Sequence[Trial],
    resources: dict[str, float],
    one_machine: bool,
    report_done: Callable[[int], None],
) -> list[TrialResult]:
    """As many trials run at once as Ray has room for, each with these resources."""
    home = str(Path.home()) if one_machine else None
    work = tune.with_parameters(_work, trials=trials, threads=int(resources["CPU"]), home=home)
    scheduler = ASHAScheduler("effort", "score", "max", max_t=REDUCTION, reduction_factor=REDUCTION)
    with (
        tempfile.TemporaryDirectory(prefix="textmill-") as scratch,
        environment(**TUNE_ENVIRONMENT),
    ):
        grid = tune.Tuner(
            tune.with_resources(work, resources),
            param_space={"index": tune.grid_search(list(range(len(trials))))},
            tune_config=tune.TuneConfig(scheduler=scheduler, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Progress(report_done)],
                failure_config=tune.FailureConfig(fail_fast=True),
            ),
        ).fit()
        for error in grid.errors:
            cause = getattr(error, "cause", error)
            if isinstance(cause, TextmillError | OSError):
                raise cause
            raise TextmillError(f"A trial failed, and its checkpoints are kept: {cause!r}")
        reports: list[Any] = [result.metrics for result in grid]
    reports.sort(key=lambda report: report["config"]["index"])
    return [TrialResult(each["name"], each["scores"], each["has_diverged"]) for each in reports]


def _work(config: dict[str, int], trials: Sequence[Trial], threads: int, home: str | None) -> None:
    """Each report has all of the trial's scores so far, since Tune hands back only the last."""
    use_huge_pages()
    if home:  # with the user's credentials and caches, unlike Ray's private one
        os.environ["HOME"] = home
    result = TrialResult(name="", scores=[])
    try:
        for effort, dev in trials[config["index"]].dev_scores(threads):
            result = TrialResult(dev.name, [*result.scores, float(dev.by_seed.mean())])
            tune.report(result._asdict() | {"effort": effort, "score": result.scores[-1]})
    except DivergedError:
        result = result._replace(has_diverged=True)
        tune.report(result._asdict() | {"effort": REDUCTION, "score": float("-inf")})
