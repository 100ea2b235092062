"""Nodes side by side, on a backend that is this process with room for two."""

import signal
import threading
import time

import pytest

from helpers import ONE_THREAD, build, small_recipe
from textmill.flows.engine.backend import Backend
from textmill.flows.engine.observer import Observer
from textmill.flows.engine.runner import Run
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe
from textmill.schemas.workspace.workspace import Workspace

MODELS = {
    "narrow": {"method": "glove", "dim": 4, "epochs": 2, "window": 2},
    "wide": {"method": "glove", "dim": 4, "epochs": 2, "window": 5},
    "third": {"method": "glove", "dim": 6, "epochs": 2, "window": 5},
}


class RoomForTwo(Backend):
    concurrency = 8

    def __init__(self, compute, before_training):
        super().__init__(compute, Observer())
        self.before_training = before_training

    def share_of(self, node, is_idle):
        return 0.5

    def _train(self, job):
        self.before_training(job.name, self.slot)
        super()._train(job)


@pytest.fixture
def recipe(tmp_path):
    return small_recipe(tmp_path) | {"models": MODELS, "tracking": []} | ONE_THREAD


def run_with(recipe, before_training):
    run = Run(load_recipe(recipe))
    return run.execute(RoomForTwo(run.recipe.compute, before_training), Observer())


def published(recipe):
    stages = Workspace(recipe["workspace"]).read_state().stages
    return [name for name in stages if name in MODELS]


def test_two_models_train_at_once_and_give_what_one_at_a_time_gives(recipe, tmp_path):
    both_have_started = threading.Barrier(2, timeout=60)
    training, most = set(), []

    def meet(name, slot):
        training.add(name)
        most.append(len(training))
        if name != "third":
            both_have_started.wait()
        if name == "narrow":
            time.sleep(0.5)  # so that it ends last
        training.remove(name)

    together = run_with(recipe, meet)
    alone = build(recipe, f"workspace={tmp_path / 'alone'}")

    assert max(most) == 2
    assert (together.built, together.metrics) == (alone.built, alone.metrics)
    assert published(recipe) == list(MODELS)
    for name in MODELS:
        vectors = [(r.models[name] / "vectors.txt").read_bytes() for r in (together, alone)]
        assert vectors[0] == vectors[1]


def test_a_failure_lets_the_running_model_finish_and_starts_no_other(recipe):
    both_have_started = threading.Barrier(2, timeout=60)

    def fail_one(name, slot):
        both_have_started.wait()
        if name == "narrow":
            raise TextmillError("narrow is broken")
        time.sleep(0.3)

    with pytest.raises(TextmillError, match="narrow is broken"):
        run_with(recipe, fail_one)

    assert published(recipe) == ["wide"]


def test_ctrl_c_stops_every_running_model_before_the_workspace_is_freed(recipe):
    both_have_started = threading.Barrier(2, timeout=60)
    stopped = []

    def train_until_stopped(name, slot):
        if both_have_started.wait() == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert slot.stopping.wait(60)
        stopped.append(name)
        slot.raise_if_stopping()

    with pytest.raises(KeyboardInterrupt):
        run_with(recipe, train_until_stopped)

    assert sorted(stopped) == ["narrow", "wide"]
    assert published(recipe) == []
