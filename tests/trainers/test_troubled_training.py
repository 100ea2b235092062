"""Bad batches, divergence and a full GPU, and what a run says of its speed."""

import json
import math
from pathlib import Path

import pytest
import torch

from helpers import ONE_THREAD, build, history
from textmill.schemas import TextmillError
from textmill.trainers.encoders.spanbert import SpanBert
from textmill.trainers.neural import loop
from textmill.trainers.neural.divergence import Health


@pytest.fixture
def recipe(recipe):
    recipe["models"]["encoder"] |= {"steps": 30, "log_every": 1, "rate": 0.003, "warmup": 1}
    return recipe | ONE_THREAD | {"tracking": []}


def spoil(monkeypatch, factor_at):
    """Multiplies the training losses of each step. Returns the steps that are taken."""
    forward, train_step, taken = SpanBert.forward, loop.train_step, []

    def spoiled(self, batch):
        factor = factor_at(self.step, batch) if self.training else 1
        return {term: factor * loss for term, loss in forward(self, batch).items()}

    monkeypatch.setattr(SpanBert, "forward", spoiled)
    monkeypatch.setattr(loop, "train_step", lambda *a: taken.append(a[-1]) or train_step(*a))
    return taken


def test_a_step_that_is_not_finite_is_skipped_and_counted(recipe, monkeypatch):
    spoil(monkeypatch, lambda step, _: math.nan if step == 4 else 1)

    result = build(recipe, stage="encoder")

    losses = history(result, "encoder", "train/mlm")
    assert len(losses) == 29 and losses[-1] < losses[0]
    assert history(result, "encoder", "train/skipped_steps") == [1] * 26


@pytest.mark.parametrize(("spike", "resumes_at"), [(30, 20), (0, 1)])
def test_a_lower_rate_goes_on_from_before_the_divergence(recipe, monkeypatch, spike, resumes_at):
    """The loss jumps at step 20, or has never fallen. Either way, it is NaN from step 23."""
    recipe["models"]["encoder"]["checkpoint_seconds"] = 0

    def factor_at(step, _):
        if step >= 23:
            return math.nan
        return spike if spike and step >= 20 else 1 if spike else step

    with pytest.MonkeyPatch.context() as patch, pytest.raises(TextmillError, match="Lower models"):
        spoil(patch, factor_at)
        build(recipe, stage="encoder")
    taken = spoil(monkeypatch, lambda *_: 1)

    result = build(recipe, "models.encoder.rate=0.001", stage="encoder")

    assert taken == list(range(resumes_at, 31))
    assert history(result, "encoder", "train/rate")[21] == 0.001


def test_a_rising_loss_is_not_sound():
    health, verdicts = Health(), []
    for step, loss in enumerate([5, 4, 3, 3, 3, 3, 9, 9], 1):
        health.note(step, loss)
        verdicts.append(health.is_sound)

    assert verdicts == [False, True, True, True, True, True, False, False]


def test_the_micro_batch_is_halved_until_it_fits(recipe, monkeypatch):
    sizes = set()

    def factor_at(step, batch):
        if len(batch.layout.ids) > 2:
            raise torch.OutOfMemoryError
        sizes.add(len(batch.layout.ids))
        return 1

    spoil(monkeypatch, factor_at)

    build(recipe, "models.encoder.batch=8", stage="encoder")

    assert sizes == {2}


def test_a_gpu_that_holds_no_example_gets_advice(recipe, monkeypatch):
    def factor_at(*_):
        raise torch.OutOfMemoryError

    spoil(monkeypatch, factor_at)

    with pytest.raises(TextmillError, match="Set compute"):
        build(recipe, stage="encoder")


def test_the_history_has_the_speed_and_a_profile_has_the_operators(recipe):
    result = build(recipe, "compute.train.profile=true", stage="encoder")

    speed = {
        name: history(result, "encoder", f"speed/{name}")
        for name in ("tokens_per_second", "examples_per_second", "utilisation", "data_wait")
    }
    length = recipe["models"]["encoder"]["length"]
    for tokens, examples, utilisation, wait in zip(*speed.values(), strict=True):
        assert 3 < tokens / examples < 1.01 * length and 0 <= utilisation <= 1 and 0 <= wait <= 1
    assert (
        len(speed["data_wait"]) == 30 < 1000 * history(result, "encoder", "speed/peak_memory_gb")[0]
    )
    [profile] = Path(recipe["workspace"], "training").rglob("profile.json")
    names = {event["name"] for event in json.loads(profile.read_text())["traceEvents"]}
    assert {"aten::embedding", "ProfilerStep#10"} <= names
