"""A workspace's freshness in words, for the terminal and the report alike."""

import time
from typing import Any

from .formatting import counters_line, duration, metric_lines, size

_DRIFTS = {
    "words_outside": ("{:.1%}", "of the words are outside the vocabulary"),
    "tokens_per_word": ("{:.2f}", "tokens make a word"),
}
# Scores that say the same of every version, or that follow from the columns beside them.
_LEFT_OUT = ("note", "created", "held-out words, baseline", "held-out words, control", "training")


def drift_line(drift: dict[str, dict[str, float]]) -> str | None:
    said = [
        f"{form.format(own['new'])} {what}"
        + (f" (at first {form.format(own['first'])})" if "first" in own else "")
        for name, (form, what) in _DRIFTS.items()
        if (own := drift.get(name))
    ]
    return f"In the text that came after the ids, {', and '.join(said)}." if said else None


def backlog_rows(freshness: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Who is behind, by what, and since when."""
    behind = [("sources", "files", freshness["backlog"])]
    behind += [(name, "documents", own["backlog"]) for name, own in freshness["models"].items()]
    return [
        (name, f"{counters_line({unit: own[unit]})}, {size(own['bytes'])}", duration(own["lag"]))
        if own[unit]
        else (name, "none", "")
        for name, unit, own in behind
        if own
    ]


def version_rows(model: dict[str, Any]) -> tuple[list[list[str]], list[str]]:
    """A table with a column for each version, and its headers."""
    versions = model["versions"]
    scores = [dict(metric_lines(version["metrics"])) for version in versions]
    labels = dict.fromkeys(label for own in scores for label in own)
    labels = [label for label in labels if not label.startswith(_LEFT_OUT)] or [*labels]

    def state(version: dict[str, Any]) -> str:
        if version["version"] == model["published"]:
            return "published"
        return "refused" if version["refusal"] else ""

    rows = [
        ["", *map(state, versions)],
        ["made", *(time.strftime("%Y-%m-%d %H:%M", time.localtime(v["time"])) for v in versions)],
        ["went on from", *(str(version["from"] or "") for version in versions)],
        *([label, *(own.get(label, "").partition(" (")[0] for own in scores)] for label in labels),
    ]
    return rows, ["version", *(str(version["version"]) for version in versions)]
