"""What Prefect's UI shows of a task: progress, counters, verdict, scores and curves."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import artifacts

from ...schemas.workspace.workspace import MODEL
from ..engine.observer import Outcome
from ..report.assessment import Assessment, assess, assess_start
from ..report.curves import draw_curves
from ..report.formatting import metric_lines


class ProgressArtifact:
    """It is created at the first update, so a task that ends at once has none."""

    def __init__(self, name: str):
        self._key, self._description = _titles(name, "progress")
        self._id: Any = None

    def update(self, percent: float, detail: str) -> None:
        with _as_decoration():
            description = f"{self._description}: {detail}"
            if self._id:
                artifacts.update_progress_artifact(self._id, percent, description)
            else:
                self._id = artifacts.create_progress_artifact(percent, self._key, description)

    def finish(self) -> None:
        if self._id:
            self.update(100, "done")


def create_artifacts(outcome: Outcome) -> None:
    with _as_decoration():
        if counters := outcome.record.counters:
            rows = [{"counter": name, "count": count} for name, count in counters.items()]
            artifacts.create_table_artifact(rows, *_titles(outcome.name, "counters"))
        if outcome.record.stage == MODEL:
            _create_model_artifacts(outcome)


def _create_model_artifacts(outcome: Outcome) -> None:
    """The scores and curves are those of the version that is published after this run."""
    name, metrics = outcome.name, outcome.metrics
    number = int(outcome.record.path.rpartition("/")[2])
    version = f"version {number}"
    if outcome.refusal:
        version += ", which stays published. This run's version was refused"
    elif outcome.reused:
        version += ", which an earlier run made"
    if outcome.refusal or outcome.reused:  # its gains over its parent are not this run's
        metrics = {key: value for key, value in metrics.items() if key != "refresh"}

    if lines := metric_lines(metrics):
        rows = [{"version": number, "score": label, "value": value} for label, value in lines]
        key, description = _titles(name, "scores")
        artifacts.create_table_artifact(rows, key, f"{description} of {version}.")
    if outcome.comparison:
        rows = [{"score": label, "published → new": value} for label, value in outcome.comparison]
        key, description = _titles(name, "comparison")
        artifacts.create_table_artifact(rows, key, f"{description}. {outcome.verdict}")
    if outcome.history:
        picture = draw_curves(outcome.history, outcome.record.settings)
        key, description = _titles(name, "curves")
        artifacts.create_image_artifact(picture, key, f"{description} of {version}.")
    # The UI lists the newest artifact first, and shows the newest of those that share a key.
    _create_verdict(name, assess(outcome.metrics), version)
    if not outcome.refusal and (found := assess_start(name, metrics, outcome.record)):
        start, assessment = found
        start_number = outcome.record.input_paths["init"].rpartition("/")[2]
        _create_verdict(start, assessment, f"version {start_number}")


def _create_verdict(name: str, assessment: Assessment, version: str) -> None:
    headline, evidence, advice = assessment.sentences
    key, description = _titles(name, "verdict")
    markdown = f"**{headline}** {evidence}\n\n{advice}"
    artifacts.create_markdown_artifact(markdown, key, f"{description} on {version}. {headline}")


def _titles(name: str, kind: str) -> tuple[str, str]:
    """An artifact's key, and its description in Markdown."""
    return re.sub(r"[^a-z0-9]+", "-", f"{name} {kind}".lower()), f"`{name}` {kind}"


@contextmanager
def _as_decoration() -> Iterator[None]:
    """An artifact that the server does not take is no reason to stop a training."""
    try:
        yield
    except Exception:
        logging.getLogger(__name__).exception("Prefect did not take an artifact")
