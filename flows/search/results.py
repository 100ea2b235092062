"""Runs a search's trials, and records how each has scored."""

from ...schemas.config.search import values_line
from ...schemas.errors import DivergedError
from ...schemas.workspace.searches import SearchRecord, TrialRecord
from ...schemas.workspace.workspace import Workspace
from ...trainers.trials import Trial, TrialResult
from ..engine.backend import Backend, Slot
from ..engine.observer import Observer
from ..report.search_formatting import search_lines
from .winners import PendingSearch


def run_search(
    search: PendingSearch,
    trials: list[Trial],
    workspace: Workspace,
    backend: Backend,
    observer: Observer,
) -> None:
    name = search.node.name
    observer.say(f"{name}: Searching, with {len(trials)} trials on Ray Tune.")
    with observer.working(name, inputs=[]) as progress:
        results = backend.for_node(progress, Slot()).search(trials)
    record = SearchRecord(
        key=search.key,
        task=search.judge.users[0],
        score=max(result.name for result in results),  # A trial that diverged at once has none.
        trials=list(map(_trial_record, search.trials, results)),
    )
    if all(trial.final_score is None for trial in record.trials):
        diverged = next(trial for trial in record.trials if trial.has_diverged)
        raise DivergedError(
            f"{name}: no trial came to its end, and with {values_line(diverged.values)} the loss "
            "became NaN or infinite. Search lower rates."
        )
    workspace.confirm_lock()
    with workspace.updating_state() as state:
        state.searches[name] = record
    for line in search_lines(name, record):
        observer.say(line)


def _trial_record(values: dict[str, object], result: TrialResult) -> TrialRecord:
    early, final, *_ = (*result.scores, None, None)
    return TrialRecord(
        values=values, early_score=early, final_score=final, has_diverged=result.has_diverged
    )
