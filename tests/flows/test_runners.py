from pathlib import Path
from unittest.mock import Mock

import pytest
from apache_beam.runners import PipelineRunner

from helpers import manifest
from servers import free_port
from textmill.flows.engine.observer import Observer
from textmill.flows.engine.run_options import RunOptions
from textmill.flows.ray.backend import RayBackend
from textmill.flows.ray.launch import run_on_ray
from textmill.flows.telemetry import runtime_env
from textmill.schemas import TextmillError
from textmill.schemas.config.compute import Compute
from textmill.schemas.config.loading import dump_recipe, load_recipe
from textmill.schemas.methods.encoders import SpanBertSettings
from textmill.trainers.job import Job


def run(recipe, stage, *overrides):
    return run_on_ray(load_recipe(recipe, overrides), RunOptions(stage), Observer(), wait=False)


@pytest.mark.slow
def test_a_runner_that_the_options_name_gives_the_same_bytes(built, recipe):
    recipe |= {"corpus": built[0]["corpus"], "compute": {"beam": ["--runner=DirectRunner"]}}

    stages = run(recipe, "cooccurrence").built + run(recipe, "masks").built

    assert len(stages) == 8
    for stage in stages:
        assert manifest(recipe, stage).content == manifest(built[0], stage).content


@pytest.mark.slow
def test_a_workers_error_reaches_the_user_in_a_line(recipe, tmp_path):
    (tmp_path / "corpus.jsonl").write_text('{"text": ')
    with pytest.raises(TextmillError, match=r"^\S+corpus\.jsonl, line 1: .*\n.*counted\.$"):
        run(recipe, "documents", "compute.beam=[--runner=DirectRunner]")


class Interrupted(PipelineRunner):
    """Its job runs until the user presses Ctrl-C."""

    def run_pipeline(self, pipeline, options):
        Interrupted.job = Mock(
            state="RUNNING", **{"wait_until_finish.side_effect": KeyboardInterrupt}
        )
        return Interrupted.job


def test_stopping_a_run_cancels_its_beam_job(recipe, monkeypatch):
    monkeypatch.setattr("apache_beam.pipeline.create_runner", lambda _: Interrupted())

    with pytest.raises(KeyboardInterrupt):
        run(recipe, "documents", "compute.beam=[--runner=Distant]")

    Interrupted.job.cancel.assert_called_once()


@pytest.mark.slow
def test_ray_leaves_the_retry_after_a_preemption_to_the_run():
    from ray.exceptions import RayActorError
    from ray.train.v2._internal.execution.failure_handling import DefaultFailurePolicy
    from ray.train.v2.api.exceptions import WorkerGroupError

    from textmill.flows.ray.train import NO_RETRIES

    lost = Mock(spec=RayActorError, preempted=True)

    decision = DefaultFailurePolicy(NO_RETRIES).make_decision(WorkerGroupError("lost", {0: lost}))

    assert decision.name == "RAISE"


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("compute.beam=[--runner=Fink]", "Unexpected pipeline runner: Fink"),
        ("compute.ray=127.0.0.1:PORT", "cannot join the cluster"),
        ("compute.ray=http://127.0.0.1:PORT", "cannot submit a job"),
    ],
)
def test_a_runner_or_cluster_that_is_not_there_is_named(recipe, override, message):
    with pytest.raises(TextmillError, match=message):
        run(recipe, "documents", override.replace("PORT", str(free_port())))


def test_secrets_reach_neither_a_published_recipe_nor_the_nodes(recipe, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://user:hush@host/runs")
    monkeypatch.setenv("WANDB_PROJECT", "news")
    recipe["compute"] = {"beam": ["--runner=X", "--key=hush"], "runtime_env": {"pip": ["hush"]}}

    sent = runtime_env(load_recipe(recipe).compute)["env_vars"]

    assert "hush" not in dump_recipe(load_recipe(recipe)) + str(sent)
    assert sent["WANDB_PROJECT"] == "news"


@pytest.mark.parametrize(
    ("ray", "gpus", "device", "cuda", "expected"),
    [
        ("auto", [2], "auto", False, (2, 1)),
        ("auto", [2], "cpu", False, (2, None)),
        ("auto", [0], "cuda", False, (2, 1)),  # the cluster may grow
        ("auto", [2, 1], "auto", False, (1, 1)),  # a GPU was lost
        ("auto", [2, 0], "auto", False, (2, 1)),  # all were, so it waits
        ("local", [1], "auto", True, (1, 1)),
        ("local", [1], "auto", False, (2, None)),  # Ray counts Apple's GPU
    ],
)
def test_what_workers_ask_for_follows_the_gpus(monkeypatch, ray, gpus, device, cuda, expected):
    from textmill.flows.ray import train as ray_train
    from textmill.flows.ray import worker

    def nodes(_):
        backend.connection.seen |= {f"{count}": (node := {"Resources": {"CPU": 8, "GPU": count}})}
        return [node]

    compute = Compute(ray=ray, train={"workers": 2, "threads": 1, "device": device})
    backend, asked = RayBackend(compute, Observer(), []), []
    monkeypatch.setattr(backend.connection, "living_nodes", nodes)
    monkeypatch.setattr(worker, "sees_cuda", lambda: cuda)
    monkeypatch.setattr(ray_train, "train_on_ray", lambda *a: asked.append((a[1], a[2].get("GPU"))))
    for count in gpus:  # noqa: B007
        backend.train(Job("m", SpanBertSettings(), 0, {}, Path(), Path()))

    assert asked[-1] == expected
