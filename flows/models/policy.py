"""The retraining policy: whether a model is kept, continued or trained from scratch.

The policy compares three `TrainingInputs` records, each of which says what a training is given:

    now         what the model would be given in this run
    published   what its published version was given
    attempted   what it was last given. That differs from `published` after a refusal or a rollback

Two records can agree in three ways:

    same_sources_as   the user's text and tables
    same_data_as      the text, the ids and the sources' weights, which is what a refresh follows
    same_inputs_as    the model's settings and all of its input artifacts
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...schemas.config.refresh import Replay
from ...schemas.workspace.artifacts import TEXT_DIGEST, Manifest
from ...schemas.workspace.lineage import TrainingInputs, Version
from ..engine.run_options import RunOptions


class Action(Enum):
    KEEP = auto()  # the published version stays
    CONTINUE = auto()  # training goes on from the published version's weights
    TRAIN = auto()  # from scratch or from `init`, unless a stored version has the same key


class Check(Enum):
    """What the gate asks of the new version."""

    AS_GOOD_AS_BEST = auto()
    BETTER_THAN_CHANCE = auto()
    NOTHING = auto()


@dataclass(frozen=True, kw_only=True)
class Situation:
    """All that the policy knows of a model that has a published version."""

    now: TrainingInputs
    published: TrainingInputs
    attempted: TrainingInputs
    is_task: bool  # a fine-tuned model, which is never continued
    follows_text: bool = True  # a trained linker does not, so that old text keeps its links
    has_excluded_text: bool  # the published version has learned from some
    has_changed_settings: bool
    cannot_continue: bool  # its architecture, its ids or a model below it has changed
    # Whether the published version may be one that no plain `run` would make: the result of a
    # refresh, a refusal or a rollback.
    has_history: bool


@dataclass(frozen=True, kw_only=True)
class Decision:
    action: Action
    basis: TrainingInputs  # what the model would be given now
    roots: dict[str, str]  # digests of the ids and models that it rests on, before any refresh
    check: Check = Check.NOTHING
    # The published version. If that is damaged or has learned from excluded text, it is the newest
    # good one before it, where there is one.
    last: Version | None = None
    has_excluded_text: bool = False  # `last` has learned from some
    why_not_continued: str = ""
    refusal: str = ""  # why it is kept although it is stale


@dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """What a model is made of, and what is to become of it."""

    decision: Decision
    manifests: dict[str, Manifest]  # by stage or role
    documents: Manifest | None
    replay: Replay | None  # how old text is mixed with new, if it is continued
    gate_labels: Manifest | None  # of the task that a refresh is judged on


def choose_action(model: Situation, options: RunOptions) -> Action:
    if options.rebuild:
        return Action.TRAIN
    if model.has_excluded_text:
        was_just_refused = bool(model.attempted.refusal) and _is_same_attempt(model)
        return Action.KEEP if was_just_refused and _respects_refusals(options) else Action.TRAIN
    if options.refresh and not model.follows_text and _has_only_new_text(model):
        return Action.KEEP
    if options.refresh and not model.is_task:
        return _action_in_refresh(model, options)
    return _action_in_run(model, options)


def _action_in_run(model: Situation, options: RunOptions) -> Action:
    if not (model.is_task or model.has_history):
        return Action.TRAIN  # its key then tells whether the published version can be reused
    if model.now.same_inputs_as(model.published):
        return Action.KEEP
    if not _is_same_attempt(model):
        return Action.TRAIN
    # It was tried and not refused, and yet it is not what is published.
    was_rolled_back = not model.attempted.refusal
    return Action.KEEP if was_rolled_back or _respects_refusals(options) else Action.TRAIN


def _action_in_refresh(model: Situation, options: RunOptions) -> Action:
    now, attempted = model.now, model.attempted
    overrules_refusal = options.force and bool(attempted.refusal)
    if model.cannot_continue:
        return Action.KEEP if _is_same_attempt(model) and not overrules_refusal else Action.TRAIN
    if now.same_data_as(model.published):
        return Action.KEEP
    if overrules_refusal or not now.same_data_as(attempted):
        return Action.CONTINUE
    # This very data was refused or rolled back. Only other settings earn it another try.
    has_other_settings = (attempted.settings, attempted.refresh) != (now.settings, now.refresh)
    return Action.CONTINUE if attempted.refusal and has_other_settings else Action.KEEP


def _has_only_new_text(model: Situation) -> bool:
    now, published = model.now, model.published
    is_same_data = (now.ids, now.tables) == (published.ids, published.tables)
    return is_same_data and now.settings == published.settings


def _is_same_attempt(model: Situation) -> bool:
    return model.now.same_inputs_as(model.attempted)


def _respects_refusals(options: RunOptions) -> bool:
    """A refresh does not try again what was refused. A `run` does, as someone has asked for it."""
    return options.refresh and not options.force


def choose_check(model: Situation, action: Action) -> Check:
    """New data must pass the gate. New settings are the user's own decision."""
    if action is Action.CONTINUE:
        return Check.AS_GOOD_AS_BEST
    if model.has_excluded_text:  # a version that must go sets no bar
        return Check.BETTER_THAN_CHANCE
    if model.now.same_sources_as(model.published):
        return Check.NOTHING
    data_was_refused = model.attempted.refusal and model.now.same_sources_as(model.attempted)
    if model.has_changed_settings and not data_was_refused:
        return Check.BETTER_THAN_CHANCE
    return Check.AS_GOOD_AS_BEST


def changed_settings(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """The sources' weights do not count, since they also change when a source runs empty."""
    keys = [key for key in now | before if key not in ("weights", "refresh")]
    return [key for key in keys if before.get(key) != now.get(key)]


def text_digest(documents: Manifest) -> int:
    """The same for the same training documents, in any order and in any files."""
    return sum(part.counters.get(TEXT_DIGEST, 0) for part in documents.parts)


def backlog_of(documents: Manifest, seen: TrainingInputs) -> tuple[int, int]:
    """The training documents that came after a model was last given any, and about their bytes."""
    count = size = 0
    if seen.text == text_digest(documents):
        return count, size
    for part in documents.parts:
        counters = part.counters
        if part.batch > seen.batch and "train" in counters:
            count += counters["train"]
            size += counters["bytes"] * counters["train"] // counters["documents"]
    return count, size
