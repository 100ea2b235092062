"""Scores several versions of a model on the same examples, and says if the new one is worse."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...schemas.storage.paths import local_copy
from ...schemas.workspace.lineage import Version
from ...trainers.gate import GateMetric
from ...trainers.gate.score import GateScore, ScoringContext


@dataclass(frozen=True)
class Scores:
    """The new version's score, and those of earlier ones by number, on the same examples."""

    new: GateScore
    earlier: dict[int, GateScore]

    @property
    def best(self) -> int:
        return min(self.earlier, key=lambda number: self.earlier[number].loss)

    def before_and_after(self, published: int) -> dict[str, float]:
        return {"before": self.earlier[published].loss, "after": self.new.loss}

    def refusal(self, metric: str, tolerance: float) -> str:
        best = self.earlier[self.best]
        if self.new.loss <= best.loss * (1 + tolerance) + 2 * best.noise:
            return self.chance_refusal(metric)
        return (
            f"its {metric} on the held-out examples is {self.new.loss:.4g}, and that of version "
            f"{self.best} is {best.loss:.4g}. It may be {100 * tolerance:g}% worse at most "
            "(refresh.tolerance)"
        )

    def chance_refusal(self, metric: str) -> str:
        if not is_at_chance(self.new):
            return ""
        return f"its {metric} on the held-out examples is {self.new.loss:.4g}, as by chance"


def is_at_chance(score: GateScore) -> bool:
    return not score.loss < score.chance  # a loss of NaN counts as chance too


def score_versions(
    metric: GateMetric,
    examples: list[str],
    context: ScoringContext,
    new: Path,
    versions: Mapping[int, Version],
) -> Scores | None:
    scores = [metric.score(new, examples, context)]
    for version in versions.values():
        with local_copy(version.folder) as folder:
            scores.append(metric.score(folder, examples, context))
    if None in scores:
        return None
    known = [score for score in scores if score]
    # What all are charged for unknown words says nothing, and would only widen the tolerance.
    shared = min(score.unknown for score in known)
    known = [
        score._replace(loss=score.loss - shared, chance=score.chance - shared) for score in known
    ]
    return Scores(known[0], dict(zip(versions, known[1:], strict=True)))
