"""`refresh.gate`: a new version must also hold up once it is fine-tuned on the user's task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...schemas.workspace.artifacts import Manifest, Part, fingerprint
from ...trainers.tasks.significance import SplitScores
from ..engine.backend import Backend
from ..engine.context import RunContext
from ..graph.nodes import INIT, LABELS, Node
from ..models.jobs import fine_tuning_jobs, run_job
from ..models.reuse import learning_settings
from ..report.task_formatting import SCORE_LABELS
from ..tracking.session import TrackingSession
from ..tracking.trackers import TrackedTraining


def compare_on_task(
    run: RunContext, task: Node, labels: Manifest, last: Manifest, folder: Path, backend: Backend
) -> dict[str, Any]:
    """Fine-tunes the published version and the one in `folder`, and reads their scores on dev."""
    new = replace(last, parts=[Part.of_folder(folder)])
    untracked = TrackingSession(
        [], TrackedTraining("", task.name, "", {}), run.workspace.logs, backend.observer
    )
    starts = [{LABELS: labels, INIT: version} for version in (last, new)]
    scores = []
    for job in fine_tuning_jobs(run, task, starts, folder):
        with run.versions_of(task.name).draft() as scratch:
            run_job(run, replace(job, out=scratch), backend, untracked)
            scores.append(SplitScores.read(scratch.joinpath, "dev"))
    before, after = scores
    return {
        "name": task.users[0],
        "score": after.name,
        "labels": fingerprint(labels.content, learning_settings(task.model, run.recipe)),
        "before": before.by_seed.mean(),
        "after": after.by_seed.mean(),
        "noise": after.gain_over(before).error,
    }


def task_refusal(compared: dict[str, Any], best: float | None, tolerance: float) -> str:
    """`best` is the highest score that a published version has had on these labels."""
    before, after = compared["before"], compared["after"]
    before = before if best is None else max(before, best)
    if after >= before - tolerance * abs(before) - 2 * compared["noise"]:
        return ""
    score = SCORE_LABELS.get(compared["score"], compared["score"])
    return (
        f"its {score} on the dev examples of {compared['name']} fell from "
        f"{before:.1%} to {after:.1%}, by more than {100 * tolerance:g}% (refresh.tolerance)"
    )
