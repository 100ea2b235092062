import json
import shutil
from pathlib import Path

import pytest

from helpers import VECTORS, build, manifest, rows, sentences, write_jsonl
from textmill.flows.engine import runner
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers import load, methods

ALL = "documents chunks words lines cooccurrence tokenizer shards masks vectors encoder".split()


def explain(recipe, *overrides):
    return dict(runner.Run(load_recipe(recipe, overrides)).explain())


def snapshot(recipe):
    files = (path for path in Path(recipe["workspace"]).rglob("[!.]*") if path.is_file())
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.fixture
def copy(built, tmp_path):
    """The built workspace in another place, which must make no difference."""
    shutil.copytree(built[0]["workspace"], tmp_path / "copy", symlinks=True)
    return built[0] | {"workspace": str(tmp_path / "copy")}


def test_a_second_run_builds_and_writes_nothing(built):
    recipe, first = built
    before = snapshot(recipe)

    second = build(recipe)

    assert (first.built, second.built) == (ALL, [])
    assert second.metrics == first.metrics
    assert snapshot(recipe) == before


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("compute={data: {workers: 7}, train: {workers: 3, threads: 5}}", ""),
        ("models.encoder.log_every=7", ""),
        pytest.param("models.encoder.micro_batch=2", "", marks=pytest.mark.slow),
        pytest.param("tracking=[]", "", marks=pytest.mark.slow),
        ("models.vectors.dim=5", "vectors"),
        ("models.vectors.window=2", "cooccurrence vectors"),
        pytest.param("models.encoder.rate=0.01", "encoder", marks=pytest.mark.slow),
        ("models.encoder.mask_rate=0.3", "masks encoder"),
        pytest.param("seed=1", "masks vectors encoder", marks=pytest.mark.slow),
        pytest.param(
            "tokenizer.size=290", "tokenizer shards masks encoder", marks=pytest.mark.slow
        ),
        pytest.param(
            "words.min_count=250", "words lines cooccurrence vectors", marks=pytest.mark.slow
        ),
        ("corpus.dedup=none", "documents"),  # no duplicates, so the same content
    ],
)
def test_exactly_the_affected_stages_run(copy, override, expected):
    assert build(copy, override).built == expected.split()


@pytest.mark.slow
def test_going_back_to_earlier_settings_publishes_the_earlier_version(copy):
    assert build(copy, "models.vectors.dim=5").models["vectors"].resolve().name == "2"

    again = build(copy)

    assert (again.built, again.models["vectors"].resolve().name) == ([], "1")


def test_deleted_outputs_are_made_again(copy):
    root = Path(copy["workspace"])
    Path(manifest(copy, "shards").parts[0].files["shard"].path).unlink()
    (root / "models/vectors/vectors.txt").unlink()
    (root / "models/encoder").unlink()
    (root / "report.html").unlink()
    assert explain(copy)["shards"] == "would run: its files are missing or damaged"

    result = build(copy)

    assert result.built == ["shards", "vectors"]
    assert result.report.exists()
    assert all(load(folder) for folder in result.models.values())


@pytest.mark.slow
def test_an_edited_source_is_taken_in_and_starts_a_generation(recipe, tmp_path):
    build(recipe, stage="words")
    write_jsonl(tmp_path / "corpus.jsonl", sentences(300, seed=1))
    assert explain(recipe)["documents"] == "would run: sources changed"

    assert build(recipe, stage="words").built == ["documents", "chunks", "words"]
    assert rows(recipe, "documents")[0]["text"] == next(sentences(1, seed=1))
    assert Workspace(recipe["workspace"]).read_state().generation.number == 2


def test_a_dry_run_says_why_and_writes_nothing(built, recipe):
    assert explain(recipe)["documents"] == "would run: it has not been built"
    assert not Path(recipe["workspace"]).exists()

    plan = explain(built[0], "models.vectors.window=2")

    assert {name: why for name, why in plan.items() if why != "up to date"} == {
        "cooccurrence": "would run: window changed",
        "vectors": "would run: it needs cooccurrence",
    }


@pytest.mark.slow
def test_models_with_other_needs_get_their_own_instance_of_a_stage(copy):
    copy["models"] = {"vectors": VECTORS, "same": VECTORS, "wide": VECTORS | {"window": 9}}

    assert build(copy).built == ["cooccurrence@wide", "same", "wide"]
    assert manifest(copy, "cooccurrence@same").key == manifest(copy, "cooccurrence@vectors").key
    with pytest.raises(TextmillError, match="Say which: cooccurrence@vectors"):
        rows(copy, "cooccurrence")


@pytest.mark.slow
def test_new_evaluation_files_score_the_model_without_training_it(copy, tmp_path, monkeypatch):
    (tmp_path / "sim.txt").write_text("bread butter 9\nbread anchor 1\nbread zebra 1\n")
    key = manifest(copy, "vectors").key
    monkeypatch.delattr(methods, "train")

    result = build(copy, f"evaluation.similarity={tmp_path / 'sim.txt'}")

    assert result.metrics["vectors"]["similarity"]["sim"]["coverage"] == 2 / 3
    assert manifest(copy, "vectors").key == key


@pytest.mark.parametrize("name", ["vectors", "encoder"])
def test_a_nan_loss_is_named_and_the_last_good_model_stays(copy, name):
    published = Path(copy["workspace"], "models", name)
    before = manifest(copy, name)

    with pytest.raises(TextmillError, match=f"{name}: the loss became NaN.*models.{name}.rate"):
        build(copy, f"models.{name}.rate=1e38")

    assert manifest(copy, name) == before
    assert json.loads((published / "manifest.json").read_text())["key"] == before.key
    assert {path.name for path in published.resolve().parent.iterdir()} == {"1", "current"}


def test_a_broken_record_leaves_the_last_good_artifacts(copy, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"text": "fine"}\n{"text": ')
    sources = [*copy["corpus"]["sources"], str(tmp_path / "new.jsonl")]

    with pytest.raises(TextmillError, match=r"^\S+new\.jsonl, line 2: .*\n.*counted\.$"):
        build(copy, f"corpus.sources={sources}")

    assert build(copy).built == []


@pytest.mark.parametrize(
    ("overrides", "stage", "message"),
    [
        ([], "shard", "Did you mean 'shards'"),
        (["models={}"], None, "has no models"),
        (["evaluation.analogies=missing.txt"], None, "missing.txt: no such file"),
        (["corpus.sources=missing.txt"], None, "missing.txt: no such file"),
    ],
)
def test_what_can_be_known_is_said_before_any_work(recipe, overrides, stage, message):
    with pytest.raises(TextmillError, match=message):
        build(recipe, *overrides, stage=stage)
    assert not Path(recipe["workspace"]).exists()


@pytest.mark.parametrize("name", ["models/vectors/mine.bin", "data/mine.txt", "report.html"])
def test_a_workspace_never_takes_the_place_of_the_users_files(recipe, name):
    (mine := Path(recipe["workspace"], name)).parent.mkdir(parents=True)
    mine.write_text("mine")

    with pytest.raises(TextmillError, match="Choose a new folder"):
        build(recipe)

    assert list(snapshot(recipe)) == [mine]


def test_publishing_never_replaces_a_folder_of_the_users(copy):
    Path(copy["workspace"], "models/other").mkdir()
    with pytest.raises(TextmillError, match="was not made by textmill"):
        build(copy, "models.other.method=glove")


@pytest.mark.slow
def test_a_workspace_among_its_sources_is_not_read_as_text(recipe, tmp_path):
    recipe["workspace"], recipe["corpus"]["sources"] = str(tmp_path), [str(tmp_path)]
    build(recipe, stage="words")

    assert build(recipe, stage="words").built == []


@pytest.mark.slow
def test_a_damaged_copy_of_a_model_is_named_and_then_mended(built, tmp_path):
    shutil.copytree(built[0]["workspace"], tmp_path / "w", symlinks=False)
    (model := tmp_path / "w/models/vectors").joinpath("vectors.txt").write_text("2 3\na 1\n")
    with pytest.raises(TextmillError, match="damaged files"):
        load(model)

    build(built[0], f"workspace={tmp_path / 'w'}")

    assert "bread" in load(model)
