"""Decides what becomes of a model: it stays, goes on from its last version, or starts anew."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from ...schemas.config.refresh import Replay
from ...schemas.workspace.artifacts import TEXT_DIGEST, Manifest
from ...schemas.workspace.lineage import Basis, Version
from ...schemas.workspace.workspace import WorkspaceState
from ...trainers.declarations import TASK, Method
from ..engine.run_options import RunOptions


@dataclass(frozen=True)
class Plan:
    what: Literal["stay", "go on", "start"]
    basis: Basis
    roots: dict[str, str]
    # The published version. If that is damaged or has learned from excluded text, the newest good
    # one before it, where there is one.
    last: Version | None = None
    has_excluded_text: bool = False  # `last` has learned from some
    changed: tuple[str, ...] = ()  # the model's own settings that differ from those of `last`
    why: str = ""  # a refresh cannot go on from it
    # What the gate asks of the new version: to be as good as the best, only to be better than
    # chance, or nothing.
    check: Literal["all", "chance", "none"] = "none"
    refusal: str = ""  # why it stays although it is stale


@dataclass(frozen=True)
class Given:
    """What a model is made of, and what is to become of it."""

    plan: Plan
    inputs: dict[str, Manifest]
    documents: Manifest | None
    replay: Replay | None  # if it goes on
    labels: Manifest | None = None  # of the task that a refresh is judged on


def decide(name: str, plan: Plan, method: Method, state: WorkspaceState, order: RunOptions) -> Plan:
    """`plan` has what the model would be given now."""
    if not plan.last:
        return replace(plan, what="start")
    published, attempted = plan.last.lineage.basis, state.last_given(name, plan.last)
    why = _hindrance(plan, method) if order.refresh or plan.has_excluded_text else ""
    if order.rebuild:
        what = "start"
    elif plan.has_excluded_text:
        was_refused = attempted.refusal and plan.basis.is_the_same_as(attempted)
        what = "stay" if was_refused and order.refresh and not order.force else "start"
    elif order.refresh and method.kind != TASK:
        what = _in_a_refresh(plan.basis, published, attempted, why, order.force)
    else:
        may_stay = (
            method.kind == TASK or name in state.attempts or state.generation.kept is not None
        )
        is_current = plan.basis.is_the_same_as(published)
        # A `run` tries again what was refused, and leaves a rollback in place.
        is_settled = order.refresh and not order.force if attempted.refusal else True
        is_current |= is_settled and plan.basis.is_the_same_as(attempted)
        what = "stay" if may_stay and is_current else "start"
    plan = replace(plan, what=what, why=why if what == "start" else "")
    return replace(plan, check=_check(plan, published, attempted))


def _in_a_refresh(
    now: Basis, published: Basis, attempted: Basis, hindrance: str, force: bool
) -> Literal["stay", "go on", "start"]:
    is_forced = force and bool(attempted.refusal)
    if hindrance:
        return "stay" if now.is_the_same_as(attempted) and not is_forced else "start"
    if now.has_the_data_of(published):
        return "stay"
    has_other_settings = (attempted.settings, attempted.refresh) != (now.settings, now.refresh)
    is_retried = is_forced or (attempted.refusal and has_other_settings)
    return "go on" if is_retried or not now.has_the_data_of(attempted) else "stay"


def _check(plan: Plan, published: Basis, attempted: Basis) -> Literal["all", "chance", "none"]:
    """New data must pass the gate. New settings are the user's own decision."""
    if plan.what == "go on":
        return "all"
    if plan.has_excluded_text:  # a version that must go sets no bar
        return "chance"
    if plan.basis.has_the_sources_of(published):
        return "none"
    was_refused = attempted.refusal and plan.basis.has_the_sources_of(attempted)
    return "chance" if plan.changed and not was_refused else "all"


def _hindrance(plan: Plan, method: Method) -> str:
    assert plan.last
    if plan.has_excluded_text:
        return f"version {plan.last.number} has learned from excluded text"
    changed = [key for key in plan.changed if key not in method.settings.adjustable]
    changed += [
        name for name, root in plan.roots.items() if plan.last.lineage.roots.get(name) != root
    ]
    return f"{', '.join(dict.fromkeys(changed))} changed" if changed and method.kind != TASK else ""


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> tuple[str, ...]:
    """The sources' weights do not count, since they also change when a source runs empty."""
    return tuple(key for key in now if before.get(key) != now[key] and key != "weights")


def text_of(documents: Manifest) -> int:
    return sum(part.counters.get(TEXT_DIGEST, 0) for part in documents.parts)


def backlog_of(documents: Manifest, seen: Basis) -> tuple[int, int]:
    """The training documents that came after a model was last given any, and about their bytes."""
    if seen.text == text_of(documents):
        return 0, 0
    new = [p.counters for p in documents.parts if p.batch > seen.batch and "train" in p.counters]
    size = sum(own["bytes"] * own["train"] // own["documents"] for own in new)
    return sum(own["train"] for own in new), size
