"""A `budget` is turned into steps once, and the model is then the one that names those steps."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
import yaml

from helpers import ONE_THREAD, build, manifest, sentences, small_recipe, write_jsonl
from textmill.flows.engine.backend import Backend
from textmill.flows.engine.observer import Observer
from textmill.flows.engine.run_options import RunOptions
from textmill.flows.engine.runner import Run
from textmill.schemas.config.loading import dump_recipe, load_recipe
from textmill.schemas.errors import TextmillError
from textmill.schemas.methods.encoders import RobertaSettings
from textmill.trainers import timing
from textmill.trainers.neural import loop

SMALL = {"batch": 2, "length": 16}


@pytest.fixture
def clock(monkeypatch):
    """Every timed step takes a second."""
    clock = SimpleNamespace(perf_counter=count().__next__)
    monkeypatch.setattr(timing, "time", clock)
    return clock


def recipe_with(folder, **models):
    folder.mkdir(exist_ok=True)
    recipe = small_recipe(folder) | ONE_THREAD | {"models": models}
    recipe["corpus"]["validation"] = 0.02
    return recipe


def weights(result, name):
    return (result.models[name] / "model.safetensors").read_bytes()


def test_a_budget_is_timed_once_and_gives_the_model_of_its_steps(tmp_path, clock, monkeypatch):
    model = {"method": "roberta", "checkpoint_seconds": 0, **SMALL}
    recipe = recipe_with(tmp_path / "timed", m=model | {"budget": "10s"})
    build(recipe, stage="masks")
    assert "budget" in dict(Run(load_recipe(recipe)).explain())["m"]

    def killed_at_step_7(job, network, optimiser, examples, step, take_step=loop.train_step):
        if step == 7:
            raise KeyboardInterrupt
        return take_step(job, network, optimiser, examples, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "train_step", killed_at_step_7)
        build(recipe)
    del clock.perf_counter  # so that timing it again would fail
    result = build(recipe)

    named = build(recipe_with(tmp_path / "named", m=model | {"steps": 10, "warmup": 1}))
    assert weights(result, "m") == weights(named, "m")
    assert json.loads((result.models["m"] / "model.json").read_text())["steps"] == 10
    assert Run(load_recipe(recipe)).is_up_to_date()
    assert not build(recipe).built

    read = manifest(recipe, "masks").counters["tokens"]
    share = read / manifest(recipe, "shards").counters["training_tokens"]
    assert result.metrics["m"]["notes"] == [
        f"Training read {read:,} tokens, which is {share:.1%} of the training text."
    ]


@pytest.mark.slow
def test_a_refresh_times_only_a_new_network(tmp_path, clock):
    def refresh():
        run = Run(load_recipe(recipe), RunOptions(refresh=True))
        return run.execute(Backend(run.recipe.compute, Observer()), Observer())

    first = {"method": "gpt", "budget": 5, **SMALL}
    recipe = recipe_with(tmp_path, first=first, twin=first | {"rate": 1e-4, "warmup": 2})
    result = build(recipe)
    assert clock.perf_counter() == 2 * timing.MIN_TIMED_STEPS  # the twins share one timing
    published = yaml.safe_load((result.models["twin"] / "recipe.yaml").read_text())["models"]
    assert [(each["steps"], each["warmup"]) for each in published.values()] == [(5, 0), (5, 2)]
    assert not build(recipe).built

    del recipe["models"]["twin"]
    recipe["models"]["next"] = first | {"init": "first", "budget": 3}
    result = refresh()
    assert result.metrics["next"]["steps"] == 3
    assert "first" not in result.built

    del clock.perf_counter
    assert not refresh().built
    recipe["corpus"]["sources"].append(str(write_jsonl(tmp_path / "new.jsonl", sentences(20, 1))))
    assert "first" in refresh().built


def test_a_saved_recipe_keeps_its_budget(tmp_path):
    recipe = load_recipe(recipe_with(tmp_path, m={"method": "lstm", "budget": "20m"}))

    model = load_recipe(yaml.safe_load(dump_recipe(recipe))).models["m"]

    assert model.budget == 1200
    assert [model.with_steps(steps).warmup for steps in (50, 50_000)] == [5, 100]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"budget": "1m", "steps": 5}, "Take out one"),
        ({"budget": "soon"}, "is no time"),
        ({"budget": 0}, "above 0"),
    ],
)
def test_a_bad_budget_is_refused(tmp_path, keys, message):
    with pytest.raises(TextmillError, match=message):
        load_recipe(recipe_with(tmp_path, m={"method": "bert", **keys}))


@pytest.mark.parametrize("method", ["spanbert", "lstm"])
def test_without_steps_or_a_budget_a_warm_start_reads_its_text_three_times(tmp_path, method):
    model = {"method": method, "batch": 16, "length": 32}
    recipe = recipe_with(tmp_path, first=model | {"steps": 1}, next=model | {"init": "first"})

    result = build(recipe)

    (note,) = [note for note in result.metrics["next"]["notes"] if "Training read" in note]
    assert float(note.partition("which is ")[2].split()[0]) == pytest.approx(3, abs=0.25)
    assert not build(recipe).built


def test_epochs_replace_the_default_steps_and_steps_the_default_epochs():
    def duration(**keys):
        settings = RobertaSettings(**keys)
        return settings.steps, settings.epochs

    assert duration() == (3_000, None)
    assert duration(init="start") == (10_000, 3)
    assert duration(init="start", steps=1_000) == (1_000, None)
    assert duration(epochs=50) == duration(init="start", epochs=50) == (100_000, 50)
    assert "epochs" not in RobertaSettings(init="start", steps=1_000).model_dump()
