"""The retraining policy, against the manual's pages on refreshing, excluding and the gate."""

import pytest

from textmill.flows.engine.run_options import RunOptions
from textmill.flows.models.policy import Action, Check, Situation, choose_action, choose_check
from textmill.schemas.workspace.lineage import TrainingInputs

KEEP, CONTINUE, TRAIN = Action.KEEP, Action.CONTINUE, Action.TRAIN
BEST, CHANCE, NOTHING = Check.AS_GOOD_AS_BEST, Check.BETTER_THAN_CHANCE, Check.NOTHING
COMMANDS = {
    "run": RunOptions(),
    "run --force": RunOptions(force=True),
    "run --rebuild": RunOptions(rebuild=True),
    "refresh": RunOptions(refresh=True),
    "refresh --force": RunOptions(refresh=True, force=True),
}


def basis(text=1, tables="facts", settings="first", refresh="first", refusal=""):
    """Without arguments, it is what the published version was given."""
    return TrainingInputs(
        settings=settings,
        refresh=refresh,
        inputs={"shards": f"of text {text}", "entities": tables},
        ids=tables,
        batch=text,
        text=text,
        tables=tables,
        weights=[],
        time=0,
        refusal=refusal,
    )


def situation(now, attempted=None, **facts):
    defaults = {
        "is_task": False,
        "has_excluded_text": False,
        "has_changed_settings": now.settings != basis().settings,
        "cannot_continue": False,
        "has_history": True,
    }
    return Situation(now=now, published=basis(), attempted=attempted or basis(), **defaults | facts)


REFUSED = basis(text=2, refusal="it is worse")
SITUATIONS = {
    "nothing new": situation(basis()),
    "new text": situation(basis(text=2)),
    "new text, never refreshed": situation(basis(text=2), has_history=False),
    "new facts": situation(basis(tables="more facts")),
    "new labels": situation(basis(tables="more labels"), is_task=True),
    "new rate": situation(basis(settings="rate")),
    "new rate and text": situation(basis(text=2, settings="rate")),
    "new dim": situation(basis(settings="dim"), cannot_continue=True),
    "new dim and text": situation(basis(text=2, settings="dim"), cannot_continue=True),
    "refused": situation(basis(text=2), REFUSED),
    "refused, then more text": situation(basis(text=3), REFUSED),
    "refused, then new refresh.steps": situation(basis(text=2, refresh="steps"), REFUSED),
    "refused, then new dim": situation(
        basis(text=2, settings="dim"), REFUSED, cannot_continue=True
    ),
    "refused, then the text is taken out": situation(basis(), REFUSED),
    "rolled back": situation(basis(text=2), attempted=basis(text=2)),
    "rolled back, then more text": situation(basis(text=3), attempted=basis(text=2)),
    "excluded": situation(basis(text=2), has_excluded_text=True, cannot_continue=True),
}


@pytest.mark.parametrize(
    ("name", "command", "action", "check"),
    [
        ("nothing new", "run", KEEP, None),
        ("nothing new", "refresh", KEEP, None),
        ("nothing new", "refresh --force", KEEP, None),
        ("nothing new", "run --rebuild", TRAIN, NOTHING),
        # New data must pass the gate. Only a refresh continues a model, and never a fine-tuned one.
        ("new text", "refresh", CONTINUE, BEST),
        ("new text", "run", TRAIN, BEST),
        ("new text", "run --rebuild", TRAIN, BEST),
        ("new text, never refreshed", "run", TRAIN, BEST),
        ("new text, never refreshed", "refresh", CONTINUE, BEST),
        ("new facts", "refresh", CONTINUE, BEST),
        ("new facts", "run", TRAIN, BEST),
        ("new labels", "refresh", TRAIN, BEST),
        # In a refresh, a new rate holds from the next new text on. A new dim starts the model anew.
        ("new rate", "refresh", KEEP, None),
        ("new rate", "run", TRAIN, NOTHING),
        ("new rate and text", "refresh", CONTINUE, BEST),
        ("new rate and text", "run", TRAIN, CHANCE),
        ("new dim", "refresh", TRAIN, NOTHING),
        ("new dim and text", "refresh", TRAIN, CHANCE),
        # After a refusal, a refresh tries again when more text comes or a setting changes.
        ("refused", "refresh", KEEP, None),
        ("refused", "refresh --force", CONTINUE, BEST),
        ("refused", "run", TRAIN, BEST),
        ("refused", "run --force", TRAIN, BEST),
        ("refused, then more text", "refresh", CONTINUE, BEST),
        ("refused, then new refresh.steps", "refresh", CONTINUE, BEST),
        ("refused, then new dim", "refresh", TRAIN, BEST),
        ("refused, then new dim", "run", TRAIN, BEST),
        ("refused, then the text is taken out", "refresh", KEEP, None),
        ("refused, then the text is taken out", "run", KEEP, None),
        # A rollback stands until more text comes.
        ("rolled back", "refresh", KEEP, None),
        ("rolled back", "run", KEEP, None),
        ("rolled back, then more text", "refresh", CONTINUE, BEST),
        # With no earlier version that lacks the excluded text, it only must not fall to chance.
        ("excluded", "refresh", TRAIN, CHANCE),
        ("excluded", "run", TRAIN, CHANCE),
    ],
)
def test_the_action_and_the_check_are_those_of_the_manual(name, command, action, check):
    """A model that is kept has no new version to check."""
    model = SITUATIONS[name]

    assert choose_action(model, COMMANDS[command]) is action
    if action is not KEEP:
        assert choose_check(model, action) is check
