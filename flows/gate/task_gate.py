"""`refresh.gate`: a new version must also hold up once it is fine-tuned on the user's task."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ...schemas.workspace.artifacts import File, Manifest, Part, fingerprint
from ...schemas.workspace.versions import Versions
from ...trainers.tasks.significance import Scored
from ..engine.backend import Backend
from ..engine.stages import INIT, LABELS, Node
from ..models.jobs import Jobs, keyed
from ..report.task_formatting import SCORES
from ..tracking.session import Tracking
from ..tracking.trackers import Subject


def compare_on_task(
    node: Node, labels: Manifest, last: Manifest, out: Path, jobs: Jobs, backend: Backend
) -> dict[str, Any]:
    """Fine-tunes both versions, and reads their scores on dev."""
    new = replace(last, parts=[Part(files={path.name: File.at(path) for path in out.iterdir()})])
    quiet = Tracking([], Subject("", node.name, "", {}), jobs.workspace.logs, backend.observer)
    scores = []
    for job in jobs.trials(node, [{LABELS: labels, INIT: each} for each in (last, new)], out):
        with Versions(jobs.workspace.root, node.name).draft() as draft:
            jobs.run(replace(job, out=draft), backend, quiet)
            scores.append(Scored.read(draft.joinpath, "dev"))
    before, after = scores
    return {
        "name": node.users[0],
        "score": after.name,
        "labels": fingerprint(labels.content, keyed(node.settings["model"], jobs.recipe)),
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
    return (
        f"its {SCORES[compared['score']]} on the dev examples of {compared['name']} fell from "
        f"{before:.1%} to {after:.1%}, by more than {100 * tolerance:g}% (refresh.tolerance)"
    )
