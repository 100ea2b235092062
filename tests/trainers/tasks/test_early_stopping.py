"""Without `epochs`, fine-tuning goes on while the dev score rises, and keeps the best weights."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import task_of, tune, tune_directly

from textmill.trainers.metrics_log import DEV_SCORE
from textmill.trainers.neural import loop
from textmill.trainers.neural.early_stopping import StoppingRule
from textmill.trainers.tasks.files import TASK_WEIGHTS

RULE = StoppingRule(score=float, min_steps=100)


def checks_of(folder):
    history = json.loads((folder / "history.json").read_text())
    return {record["step"]: record[DEV_SCORE] for record in history if DEV_SCORE in record}


def noisy_task(folder):
    """A third of its training labels are wrong, so training for longer does harm."""
    task = task_of(folder, "classify", 30, hidden=8, batch=10, network="lstm", checkpoint_seconds=0)
    records = [json.loads(line) for line in (folder / "classify-0.jsonl").read_text().splitlines()]
    for record in records[::3]:
        record["label"] = "kitchen" if record["label"] == "harbour" else "harbour"
    (folder / "classify-0.jsonl").write_text("\n".join(map(json.dumps, records)))
    return task


@pytest.mark.parametrize(
    ("scores", "last_step"),
    [
        ([], 100),
        ([0.9, 0.1, 0.1, 0.1], 100),  # never before the least number of steps
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], 156),  # two checks after the last gain
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.6005, 0.55], 156),  # too small a gain
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.55, 0.7], 244),
        ([number / 20 for number in range(16)], 931),
    ],
)
def test_where_training_ends(scores, last_step):
    assert RULE.checks[:9] == [33, 41, 51, 64, 80, 100, 125, 156, 195]
    assert RULE.last_step(scores) == last_step


def test_an_early_plateau_ends_nothing():
    assert RULE._replace(patient_steps=200).last_step([0.5] * 8) == 244


@given(st.integers(1, 10_000), st.lists(st.floats(0, 1), min_size=16, max_size=16))
def test_training_ends_at_a_check_and_its_end_never_comes_nearer(min_steps, scores):
    rule = StoppingRule(float, min_steps)
    ends = [rule.last_step(scores[:count]) for count in range(len(rule.checks) + 1)]

    assert ends == sorted(ends) and ends[0] >= min_steps
    assert set(ends) <= set(rule.checks)


def test_the_published_weights_are_those_of_the_best_check(tmp_path):
    model, folder = tune_directly(tmp_path, noisy_task(tmp_path), "random")

    checks = checks_of(folder)
    metrics = json.loads((folder / "metrics.json").read_text())
    best = max(checks.values())
    assert checks[max(checks)] < best
    assert checks[metrics["task"]["steps"]] == metrics["dev"]["accuracy"] == best
    assert model.evaluate(tmp_path / "classify-1.jsonl")["accuracy"] == best


def test_epochs_fix_the_steps(tmp_path):
    _, folder = tune_directly(tmp_path, noisy_task(tmp_path) | {"epochs": 2}, "random")

    assert not checks_of(folder)
    assert json.loads((folder / "metrics.json").read_text())["task"]["steps"] == 6


def test_a_killed_fine_tuning_resumes_to_the_same_weights(tmp_path, monkeypatch):
    task = noisy_task(tmp_path)
    _, whole = tune_directly(tmp_path, task, "random")

    def killed_late(job, network, optimiser, examples, step, take_step=loop.train_step):
        if step == max(checks_of(whole)) - 3:
            raise KeyboardInterrupt
        return take_step(job, network, optimiser, examples, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "train_step", killed_late)
        tune(tmp_path, task, "random")
    resumed, _ = tune(tmp_path, task, "random")

    assert checks_of(resumed) == checks_of(whole)
    assert (resumed / TASK_WEIGHTS).read_bytes() == (whole / TASK_WEIGHTS).read_bytes()
