"""What the gate says of a new version, as data and in words."""

from dataclasses import dataclass, field
from typing import Any

from ...schemas.workspace.lineage import Version
from ..models.policy import Action, Decision
from ..report.formatting import comparison_line


@dataclass
class Verdict:
    refusal: str = ""
    overruled: str = ""  # the refusal that `--force` has set aside
    compared: dict[str, Any] = field(default_factory=dict)  # goes into the version's metrics
    best: int | None = None  # the earlier version that is still the best, if one is


def verdict_line(
    decision: Decision, verdict: Verdict, new: Version | None, published: int | None
) -> str:
    """`published` is the version that was so before the run. Empty if there is nothing to tell."""
    if not decision.last:
        return ""
    last = decision.last.number
    sentences = []
    if verdict.refusal:
        subject = f"Version {new.number} is not" if new else "No new version is"
        sentences.append(f"{subject} published: {verdict.refusal}.")
        if last == published:
            sentences.append(f"Version {last} stays.")
    elif new and decision.action is Action.CONTINUE:
        sentences.append(f"Version {new.number} continued from {last}, and is published.")
    elif new and new.number != published:
        sentences.append(f"Version {new.number} is published, in place of {published}.")
        if decision.why_not_continued:
            sentences.append(f"It was retrained, since {decision.why_not_continued}.")
    if last != published and (verdict.refusal or not new):
        sentences.append(
            f"Version {last} is published again, since {published} is damaged or has learned from "
            "excluded text."
        )
    if verdict.overruled:
        sentences.append(f"It was forced, though {verdict.overruled}.")
    if not verdict.refusal:
        sentences.append(comparison_line(verdict.compared))
    return " ".join(filter(None, sentences))
