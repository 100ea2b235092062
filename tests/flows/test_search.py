"""A search tries values on Ray Tune, and the model is then the one that names the winner's."""

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from labelled import task_of
from searching import search_recipe

from helpers import ENCODER, ONE_THREAD, build, sentences, small_recipe, write_jsonl
from textmill.flows import refresh, run
from textmill.flows.engine.runner import Run
from textmill.flows.graph.builder import RunGraph
from textmill.flows.search.trials import recipe_with_trials
from textmill.schemas.config.loading import load_recipe
from textmill.schemas.config.search import Search
from textmill.schemas.errors import TextmillError
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.neural import loop


def recipe_with(folder, **search):
    folder.mkdir(exist_ok=True)
    task = task_of(folder, "classify", 60, epochs=4, batch=8, baseline="none")
    keys = {"models": {"encoder": dict(ENCODER)}, "tasks": {"topic": task}, "search": search}
    return small_recipe(folder) | ONE_THREAD | keys | {"tracking": []}


def searches_of(recipe):
    return Workspace(recipe["workspace"]).read_state().searches


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(2, 20), st.integers(0, 9))
def test_the_trials_are_distinct_points_of_the_grid_in_its_order(sizes, trials, seed):
    values = {f"key{number}": list(range(size)) for number, size in enumerate(sizes)}
    grid = list(itertools.product(*values.values()))

    drawn = Search(values=values, trials=trials).combinations(seed)

    points = [tuple(each[key] for key in values) for each in drawn]
    assert len(points) == min(trials, len(grid))
    assert points == [point for point in grid if point in points]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"encodr": {"values": {"rate": [1, 2]}}}, "no model or task 'encodr'.*encoder"),
        ({"encoder": {"values": {"rat": [1, 2]}}}, "spanbert has no 'rat'.*rate"),
        ({"encoder": {"values": {"rate": [1, -1]}}}, "rate: -1 cannot be tried"),
        ({"encoder": {"values": {"rate": 0.1}}}, "from 2 to"),
        ({"encoder": {"values": {"rate": []}}}, "at least 1"),
        ({"encoder": {"values": {"steps": [1, 10**9]}}}, "above the limit"),
        ({"encoder": {"values": {"budget": [5, 6]}}}, "Take out one"),
        ({"encoder": {"values": {"init": ["a", "b"]}}}, "init cannot be searched"),
        ({"topic": {"values": {"dev": [0.1, 0.2]}}}, "dev cannot be searched"),
        ({"encoder": {"values": {"rate": [1, 2]}, "task": "topics"}}, "'topics' cannot judge"),
    ],
)
def test_a_bad_search_is_refused(tmp_path, search, message):
    with pytest.raises(TextmillError, match=message):
        load_recipe(recipe_with(tmp_path, **search))


def test_a_model_needs_exactly_one_judge(tmp_path):
    recipe = recipe_with(tmp_path, encoder={"values": {"rate": [1, 2]}})
    recipe["tasks"]["other"] = recipe["tasks"]["topic"]

    with pytest.raises(TextmillError, match=r"which task judges .* topic, other"):
        build(recipe)
    with pytest.raises(TextmillError, match="no task fine-tunes encoder"):
        build(recipe | {"tasks": {}})


@pytest.mark.slow
def test_the_winner_is_published_and_kept(tmp_path, shared_ray, capsys, monkeypatch):
    values = {"rate": ["1e30", 0.001], "mask_rate": [0.15, 0.3]}
    recipe = recipe_with(tmp_path / "searched", encoder={"values": values})
    build(recipe, stage="masks")
    assert "search of 4 trials" in dict(Run(load_recipe(recipe)).explain())["encoder"]

    trained_here = set()  # Trials train in Ray's workers.

    def noted_step(job, *others, take_step=loop.train_step):
        trained_here.add(job.name)
        return take_step(job, *others)

    monkeypatch.setattr(loop, "train_step", noted_step)
    result = build(recipe)

    record = searches_of(recipe)["encoder"]
    assert [trial.has_diverged for trial in record.trials] == [True, True, False, False]
    assert record.winner.final_score == result.metrics["topic-encoder"]["dev"]["accuracy"]
    assert trained_here == {"topic-encoder"}
    assert "is best on the dev examples of topic" in capsys.readouterr().out
    assert (
        "<h3>Search</h3>" in result.report.read_text() and "diverged" in result.report.read_text()
    )
    assert {path.name for path in (tmp_path / "searched/workspace/models").iterdir()} == {
        *result.models
    }
    named = recipe_with(tmp_path / "named")
    named["models"]["encoder"] |= record.winner.values
    weights = [each.models["encoder"] / "model.safetensors" for each in (result, build(named))]
    assert weights[0].read_bytes() == weights[1].read_bytes()

    assert not build(recipe).built
    recipe["corpus"]["sources"].append(str(write_jsonl(tmp_path / "new.jsonl", sentences(20, 1))))
    assert "encoder" in refresh(recipe, local=True).built
    assert "Searching" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_baseline_gets_a_search_of_its_own(tmp_path, shared_ray):
    recipe = recipe_with(tmp_path, topic={"values": {"rate": [1e-9, 0.001]}})
    recipe["tasks"]["topic"] |= {"baseline": "auto", "seeds": 2}

    result = build(recipe)

    assert searches_of(recipe).keys() == {"topic-encoder", "topic-encoder-random"}
    for name in searches_of(recipe):
        assert json.loads((result.models[name] / "model.json").read_text())["rate"] == 0.001
    assert not build(recipe).built

    recipe["search"]["topic"]["values"]["rate"] = [1e30, 1e31]
    with pytest.raises(TextmillError, match="no trial came to its end"):
        build(recipe)


@pytest.mark.slow
def test_a_search_runs_in_a_flow_with_a_budget(tmp_path, shared_ray, prefect_server):
    recipe = recipe_with(tmp_path, encoder={"values": {"rate": ["1e30", 0.001]}})
    model = recipe["models"]["encoder"]
    del model["steps"]
    model["budget"] = 1

    result = run(recipe)

    assert searches_of(recipe)["encoder"].winner.values == {"rate": 0.001}
    assert json.loads((result.models["encoder"] / "model.json").read_text())["rate"] == 0.001


def test_trials_get_the_labels_of_a_task_that_names_their_model_as_its_init(tmp_path):
    recipe = search_recipe(tmp_path, ("train", "dev"))
    recipe["tasks"]["faq"]["init"] = "search"
    recipe["search"] = {"search": {"values": {"steps": [1, 2]}}}
    checked = Run(load_recipe(recipe)).checked

    graph = RunGraph(recipe_with_trials(checked.recipe, checked.searches[0]), None)

    needs = {node.name: node.needs for node in graph.nodes}
    assert needs["search-trial-1"]["labels-1"] is needs["search"]["labels-1"]
