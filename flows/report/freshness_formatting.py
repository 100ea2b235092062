"""Formats a workspace's drift, backlog and versions for the terminal and the report."""

import time
from typing import Any

from .assessment import HELD_OUT_GAIN, assess
from .formatting import counters_line, duration, metric_lines, size

Freshness = dict[str, Any]  # what `describe_freshness` returns, or its entry for one model

# Each measure of drift has a number format, and the words that follow the number.
_DRIFT_MEASURES = {
    "words_outside": (".1%", "of the words are outside the vocabulary"),
    "tokens_per_word": (".2f", "tokens make a word"),
}
# These scores are the same for every version, or follow from the others.
_OMITTED_LABELS = (
    "note",
    "newly initialised",
    "held-out words, baseline",
    "held-out words, control",
    "training",
)


def drift_line(drift: dict[str, dict[str, float]]) -> str | None:
    clauses = []
    for name, (number_format, meaning) in _DRIFT_MEASURES.items():
        if values := drift.get(name):
            clause = f"{values['new']:{number_format}} {meaning}"
            if "first" in values:
                clause += f" (at first {values['first']:{number_format}})"
            clauses.append(clause)
    if not clauses:
        return None
    return f"In the text that came after the vocabulary was frozen, {', and '.join(clauses)}."


def backlog_rows(freshness: Freshness) -> list[tuple[str, str, str]]:
    """Returns the name, backlog and lag of the sources and of each model."""
    backlogs = [("sources", "files", freshness["backlog"])]
    backlogs += [
        (name, "documents", model["backlog"]) for name, model in freshness["models"].items()
    ]
    rows = []
    for name, unit, backlog in backlogs:
        if not backlog:
            continue
        if backlog[unit]:
            amount = f"{counters_line({unit: backlog[unit]})}, {size(backlog['bytes'])}"
            rows.append((name, amount, duration(backlog["lag"])))
        else:
            rows.append((name, "none", ""))
    return rows


def version_rows(model: Freshness) -> tuple[list[list[str]], list[str]]:
    """Returns the rows and the headers of a table with a column for each version."""
    versions = model["versions"]
    scores = [dict(metric_lines(version["metrics"])) for version in versions]
    all_labels = list(dict.fromkeys(label for column in scores for label in column))
    labels = [label for label in all_labels if not label.startswith(_OMITTED_LABELS)]

    def state(version: Freshness) -> str:
        if version["version"] == model["published"]:
            return "published"
        return "refused" if version["refusal"] else "not in use"

    rows = [
        ["state", *map(state, versions)],
        ["created", *(_local_time(version["time"]) for version in versions)],
        ["continued from", *(str(version["from"] or "none") for version in versions)],
    ]
    if any(HELD_OUT_GAIN in version["metrics"] for version in versions):
        rows.append(
            ["held-out verdict", *(assess(each["metrics"]).standing.value for each in versions)]
        )
    for label in labels or all_labels:
        # A value's details, in brackets, would make its column too wide.
        rows.append([label, *(column.get(label, "").partition(" (")[0] for column in scores)])
    return rows, ["version", *(str(version["version"]) for version in versions)]


def _local_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))
