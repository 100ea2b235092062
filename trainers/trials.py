"""One trial of a search: a training that is judged on a task's dev set, early and at its end."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..schemas.methods.neural import NeuralSettings
from ..schemas.storage.atomic import write_json
from ..schemas.workspace.artifacts import Manifest, Part
from ..schemas.workspace.searches import REDUCTION
from ..schemas.workspace.workspace import MODEL
from . import methods
from .job import Job
from .knowledge.bundling import bundle_knowledge
from .neural.coverage import fitted_to_stream
from .tasks.significance import SplitScores


class TrialResult(NamedTuple):
    name: str  # of the task's main score
    scores: list[float]  # the early one, and the final one unless the trial was stopped
    has_diverged: bool = False


@dataclass(frozen=True)
class Trial:
    """The longer training resumes from the shorter one's checkpoint, as the winner's does later."""

    job: Job
    judge: Job | None = None  # fine-tunes the job's model, unless the job is a fine-tuning itself
    description: dict[str, Any] | None = None  # that model's `model.json`

    def dev_scores(self, threads: int) -> Iterator[tuple[int, SplitScores]]:
        """Yields the scores after an effort of 1, and after the whole effort of `REDUCTION`."""
        for effort in (1, REDUCTION):
            with TemporaryDirectory(prefix="textmill-") as scratch:
                out = _train(replace(self.job, threads=threads), effort, Path(scratch, "trial"))
                if self.judge:
                    inputs = self.judge.inputs | {"init": self._completed(out)}
                    folder = Path(scratch, "checkpoints")
                    judge = replace(self.judge, inputs=inputs, folder=folder, threads=threads)
                    out = _train(judge, effort, Path(scratch, "judge"))
                scores = SplitScores.read(out.joinpath, "dev")
            yield effort, scores

    def _completed(self, folder: Path) -> Manifest:
        """Adds what a published model has, and a task needs to start from it."""
        write_json(folder / "model.json", self.description)
        if "mentions" in self.job.inputs:
            bundle_knowledge(self.job.inputs, folder)
        return Manifest(MODEL, "", {}, {}, [Part.of_folder(folder)])


def _train(job: Job, effort: int, out: Path) -> Path:
    """The effort decides the share of the steps, the epochs or the seeds."""
    settings = fitted_to_stream(job).settings
    changes = {
        settings.duration: math.ceil(getattr(settings, settings.duration) * effort / REDUCTION)
    }
    if isinstance(job.settings, NeuralSettings):  # The training will apply `fill` itself.
        changes |= {"batch": job.settings.batch, "micro_batch": job.settings.micro_batch}
    out.mkdir()
    shortened = settings.model_copy(update=changes)
    methods.train(replace(job, settings=shortened, out=out))
    return out
