"""Decides what becomes of a model: it stays, goes on from its last version, or starts anew."""

from dataclasses import dataclass
from typing import Any, Literal

from ..schemas.artifacts import TEXT_DIGEST, Manifest
from ..schemas.lineage import Basis, Version
from ..schemas.refresh import Replay
from ..schemas.workspace import State
from ..trainers.methods import TASKS, TRAINERS
from .orders import Order


@dataclass(frozen=True)
class Plan:
    what: Literal["stay", "go on", "start"]
    basis: Basis
    roots: dict[str, str]
    last: Version | None = None  # the published one
    why: str = ""  # a refresh cannot go on from it


@dataclass(frozen=True)
class Given:
    """What a model is made of, and what is to become of it."""

    plan: Plan
    inputs: dict[str, Manifest]
    documents: Manifest | None
    replay: Replay | None  # if it goes on
    labels: Manifest | None = None  # of the task that a refresh is judged on


def decide(name: str, plan: Plan, settings: dict[str, Any], state: State, order: Order) -> Plan:
    """`plan` has what the model would be given now."""
    now, last = plan.basis, plan.last

    def to(what: Any, why: str = "") -> Plan:
        return Plan(what, now, plan.roots, last, why)

    if not last or order.rebuild:
        return to("start")
    own, seen = last.lineage.basis, state.last_given(name, last)
    is_same = (seen.settings, seen.inputs) == (now.settings, now.inputs)
    if settings["method"] in TASKS:  # it is fine-tuned anew on whatever it rests on
        return to("stay" if is_same else "start")
    if not order.refresh:
        is_streamed = name in state.attempts or state.generation.kept is not None
        is_current = (own.settings, own.inputs) == (now.settings, now.inputs)
        return to(
            "stay" if is_streamed and (is_current or (is_same and not seen.refusal)) else "start"
        )
    if why := _hindrance(last, plan.roots, settings):
        return to("stay") if is_same else to("start", why)
    if now.has_the_data_of(own):
        return to("stay")
    is_retried = seen.refusal and (seen.settings, seen.refresh) != (now.settings, now.refresh)
    return to("go on" if is_retried or not now.has_the_data_of(seen) else "stay")


def text_of(documents: Manifest) -> int:
    return sum(part.counters.get(TEXT_DIGEST, 0) for part in documents.parts)


def backlog_of(documents: Manifest, seen: Basis) -> tuple[int, int]:
    """The training documents that came after a model was last given any, and about their bytes."""
    if seen.text == text_of(documents):
        return 0, 0
    new = [p.counters for p in documents.parts if p.batch > seen.batch and "train" in p.counters]
    size = sum(own["bytes"] * own["train"] // own["documents"] for own in new)
    return sum(own["train"] for own in new), size


def _hindrance(last: Version, roots: dict[str, str], settings: dict[str, Any]) -> str:
    before, adjustable = last.manifest.settings, TRAINERS[settings["method"]].settings.adjustable
    fixed = [key for key in settings if key not in adjustable]
    changed = [key for key in fixed if before.get(key) != settings[key]]
    changed += [stage for stage, root in roots.items() if last.lineage.roots.get(stage) != root]
    return f"{', '.join(dict.fromkeys(changed))} changed" if changed else ""
