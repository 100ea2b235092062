import json
import os
from pathlib import Path

import pytest

from helpers import build, history
from textmill.flows.tracking import trackers
from textmill.schemas import TextmillError, extras


def mlflow_runs(database):
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{database}")
    return client, client.search_runs([client.get_experiment_by_name("workspace").experiment_id])


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    [path] = folder.glob("wandb/offline-run-*/*.wandb")
    data, at = path.read_bytes(), 7
    while at + 7 <= len(data):  # a short run has only whole records of LevelDB's log format
        size = int.from_bytes(data[at + 4 : at + 6], "little")
        yield Record.FromString(data[at + 7 : at + 7 + size])
        at += 7 + size


@pytest.mark.slow
def test_mlflow_and_wandb_get_the_settings_history_and_scores(recipe):
    result = build(recipe, "tracking=[mlflow, wandb]", stage="vectors")
    logs, losses = Path(recipe["workspace"], "logs"), history(result, "vectors", "train/loss")

    client, [run] = mlflow_runs(logs / "mlflow/mlflow.db")
    logged = client.get_metric_history(run.info.run_id, "train/loss")
    assert sorted((metric.step, metric.value) for metric in logged) == [*enumerate(losses, 1)]
    assert (run.info.run_name, run.info.status) == ("vectors", "FINISHED")
    assert (run.data.params["dim"], run.data.metrics["final/loss"]) == ("12", losses[-1])

    items = [item for record in wandb_records(logs / "wandb") for item in record.history.item]
    named = [json.loads(i.value_json) for i in items if "train/loss" in (i.key, *i.nested_key)]
    assert named == losses
    assert not (logs / "tensorboard").exists()


@pytest.mark.slow
def test_a_failed_training_is_marked_in_the_store_that_the_user_names(
    recipe, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'own.db'}")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TextmillError, match="NaN"):
        build(recipe, "tracking=[mlflow]", "models.vectors.rate=1e38", stage="vectors")

    assert [run.info.status for run in mlflow_runs(tmp_path / "own.db")[1]] == ["FAILED"]


def test_a_missing_tracker_is_named_before_any_work(recipe, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: module != "wandb")
    with pytest.raises(TextmillError, match=r"pip install '.\[wandb\]'"):
        build(recipe, "tracking=[wandb]")

    assert not Path(recipe["workspace"]).exists()


@pytest.mark.slow
def test_a_tracker_that_cannot_start_stops_the_run(recipe, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    with pytest.raises(TextmillError, match="tracking: mlflow cannot start"):
        build(recipe, "tracking=[mlflow]", stage="vectors")


def test_a_tracker_that_fails_later_does_not_cost_the_model(recipe, monkeypatch, capsys):
    monkeypatch.setattr(trackers.TensorBoard, "log", lambda *_: 1 / 0)

    assert "vectors" in build(recipe, stage="vectors").built
    assert capsys.readouterr().out.count("Logging to tensorboard has stopped: division") == 1
