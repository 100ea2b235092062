"""What a workspace records of a search, so that later runs keep its winner."""

from typing import Any

from pydantic import BaseModel

# A trial is first judged after this fraction of its training, and only as large a share goes on.
REDUCTION = 3


class TrialRecord(BaseModel):
    """A trial that was stopped has no final score, and one that diverged may have neither."""

    values: dict[str, Any]
    early_score: float | None = None
    final_score: float | None = None
    has_diverged: bool = False


class SearchRecord(BaseModel):
    key: str  # a digest of the settings that it holds for
    task: str
    score: str  # the name of the task's main score
    trials: list[TrialRecord]

    @property
    def winner(self) -> TrialRecord:
        """Of equal scores, the earlier wins."""
        finished = [trial for trial in self.trials if trial.final_score is not None]
        return max(finished, key=lambda trial: trial.final_score or 0)
