"""`textmill register`, with a real MLflow that keeps its registry in SQLite."""

import shutil
from pathlib import Path

import pytest
from commands import call
from streams import ids_in, stream_recipe

from helpers import build
from textmill.flows.tracking.trackers import mlflow_client
from textmill.schemas import TextmillError
from textmill.trainers import load

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(tmp_path):
    recipe = stream_recipe(tmp_path, lm={"method": "ngram", "order": 3})
    build(recipe)
    return recipe


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address := f"sqlite:///{tmp_path}/registry.db")
    return address


def aliased(server):
    version = mlflow_client(server).get_model_version_by_alias("workspace-lm", "published")
    return int(version.version), version.tags["textmill.version"]


def test_the_alias_follows_publishing_and_rollback(recipe, server, tmp_path, monkeypatch):
    model = Path(recipe["workspace"], "models/lm")
    assert not (tmp_path / "registry.db").exists()

    assert "models:/workspace-lm@published is lm@1" in call("register", model)
    call("register", model)
    assert aliased(server) == (1, "lm@1")

    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
        build(recipe, "models.lm.order=4")
    assert aliased(server) == (2, "lm@2") and not (tmp_path / "other.db").exists()

    call("rollback", model)
    assert aliased(server) == (1, "lm@1")
    from mlflow.artifacts import download_artifacts

    fetched = download_artifacts("models:/workspace-lm@published", dst_path=str(tmp_path / "got"))
    assert load(fetched).perplexity(["first 3"]) == load(model).perplexity(["first 3"])

    call("register", model, "--stop")
    call("rollback", f"{model}@2")
    assert aliased(server) == (1, "lm@1")


def test_an_outage_costs_no_model_and_the_next_run_catches_up(recipe, server, monkeypatch, capsys):
    call("register", Path(recipe["workspace"], "models/lm"))

    with monkeypatch.context() as outage:
        outage.setattr("mlflow.MlflowClient.create_run", lambda *_, **__: 1 / 0)
        assert "lm" in build(recipe, "models.lm.order=4").built
    assert "lm@2 is published, but MLflow" in capsys.readouterr().out
    assert aliased(server) == (1, "lm@1")

    assert not build(recipe, "models.lm.order=4").built
    assert aliased(server) == (2, "lm@2")


def test_a_copy_of_the_workspace_moves_no_alias(recipe, server, tmp_path, capsys):
    call("register", Path(recipe["workspace"], "models/lm"))
    copy = shutil.copytree(recipe["workspace"], tmp_path / "copy", symlinks=True)

    build(recipe | {"workspace": str(copy)}, "models.lm.order=4")

    assert aliased(server) == (1, "lm@1") and "was registered from" in capsys.readouterr().out


def test_mistakes_are_named_and_no_password_is_shown_or_kept(recipe, monkeypatch):
    model = Path(recipe["workspace"], "models/lm")
    with pytest.raises(TextmillError, match="Set MLFLOW_TRACKING_URI"):
        call("register", model)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://me:secret@store")
    with pytest.raises(TextmillError, match="no published model"):
        call("register", f"{model}@1")
    with pytest.raises(TextmillError, match="cannot name a model"):
        call("register", model, "--name", "it's")
    with pytest.raises(TextmillError, match="nonsense://store has not taken it") as raised:
        call("register", model)
    assert "secret" not in str(raised.value)
    assert "nonsense" not in Path(recipe["workspace"], "workspace.json").read_text()

    build(recipe, f"corpus.exclude=[{', '.join(ids_in(recipe)[:9])}]", stage="documents")
    with pytest.raises(TextmillError, match="has learned from excluded text"):
        call("register", model)
