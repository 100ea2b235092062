"""Formats the table of a search's trials."""

from ...schemas.config.search import values_line
from ...schemas.workspace.searches import SearchRecord, TrialRecord
from ...schemas.workspace.workspace import StageRecord
from .task_formatting import SCORE_LABELS


def search_table(record: SearchRecord) -> list[list[str]]:
    """The headers, and then the trials from best to worst."""
    score = SCORE_LABELS.get(record.score, record.score)
    headers = [*record.winner.values, f"early {score}", f"final {score}"]
    return [headers, *map(_row, sorted(record.trials, key=_rank))]


def search_lines(name: str, record: SearchRecord) -> list[str]:
    table = search_table(record)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  " + "  ".join(map(str.rjust, row, widths)) for row in table]
    return [
        *lines,
        f"{name}: `{values_line(record.winner.values)}` is best on the dev examples of "
        f"{record.task}. Later runs keep it.",
    ]


def is_winner(model: StageRecord, record: SearchRecord) -> bool:
    """A search stays on record after the recipe has moved on from it."""
    return all(
        model.settings.get(key, value) == value for key, value in record.winner.values.items()
    )


def _rank(trial: TrialRecord) -> list[tuple[bool, float]]:
    return [(score is None, -(score or 0)) for score in (trial.final_score, trial.early_score)]


def _row(trial: TrialRecord) -> list[str]:
    missing = "diverged" if trial.has_diverged else "stopped"
    scores = (trial.early_score, trial.final_score)
    return [
        *map(str, trial.values.values()),
        *(missing if score is None else f"{score:.1%}" for score in scores),
    ]
