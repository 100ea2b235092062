"""Two Ray nodes that share nothing but the installed code and an S3 server."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest
import yaml

from helpers import ENCODER, VECTORS, sentences, write_jsonl
from nodes import HEAD, Cluster
from servers import wait_until

pytestmark = pytest.mark.slow
TRAINER = "ray::RayTrainWorker"
UPLOAD = """
import sys
from textmill.schemas.storage.paths import copy_folder, locate
copy_folder(*map(locate, sys.argv[1:]))
"""
DESCRIBE = """
import json, sys
from textmill.schemas.storage.atomic import read_json
from textmill.schemas.workspace.workspace import Workspace
workspace = Workspace(sys.argv[1])
found = {n: workspace.manifest(r.path) for n, r in workspace.read_state().stages.items()}
about = {name: manifest.content for name, manifest in found.items()}
if "encoder" in found:
    about["vectors"] = found["vectors"].parts[0].files["vectors.txt"].checksum
    history = read_json(workspace.root / "models/encoder/history.json")
    about["encoder"] = [record["train/mlm"] for record in history if "train/mlm" in record]
print(json.dumps(about))
"""
PUBLISHED = """
import json, sys
from textmill.schemas.storage.atomic import read_json
from textmill.schemas.workspace.workspace import Workspace
workspace = Workspace(sys.argv[1])
about = {}
for name, file in (("vectors", "vectors.txt"), ("ngram", "model.arpa")):
    about[name] = workspace.current(name).parts[0].files[file].checksum
for name in ("gpt", "lstm"):
    history = read_json(workspace.root / "models" / name / "history.json")
    key = "train/gradient_norm"
    about[name] = [record[key] for record in history if key in record]
about["versions"] = [workspace.record(name).path.rpartition("/")[2] for name in about]
print(json.dumps(about))
"""
AWAIT_CHECKPOINT = """
import sys, time
from textmill.schemas.storage.paths import locate
folder, marks = locate(sys.argv[1]), ["/step-", *sys.argv[2:]]
while not any(all(mark in str(file) for mark in marks) for file in folder.files()):
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def booted():
    cluster = Cluster()
    try:
        cluster.boot()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def cluster(booted):
    if not booted.worker:
        booted.add_worker()
    return booted


@pytest.fixture(scope="module")
def recipe(booted, tmp_path_factory):
    """Six partitions, and trainings that last long enough to be interrupted."""
    folder = tmp_path_factory.mktemp("cluster")
    (folder / "text").mkdir()
    for number in range(6):
        write_jsonl(folder / f"text/{number}.jsonl", sentences(14_000, seed=number))
    booted.head.run("python", "-c", UPLOAD, folder / "text", "s3://mill/text")
    fields = {
        "workspace": "local",
        "corpus": {"sources": ["s3://mill/text/*.jsonl"]},
        "tokenizer": {"size": 300},
        "models": {
            "vectors": VECTORS | {"epochs": 300, "checkpoint_seconds": 1},
            "encoder": ENCODER | {"steps": 100, "checkpoint_seconds": 1, "rate": 1e-4},
        },
        "compute": {"ray": f"{HEAD}:6379", "train": {"workers": 2}},
    }
    (folder / "r.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
    return folder / "r.yaml"


@pytest.fixture(scope="module")
def equals_a_local_run(booted, recipe):
    def describe(workspace):
        return json.loads(booted.head.run("python", "-c", DESCRIBE, workspace))

    def check(workspace, without=()):
        near = expected | {"encoder": pytest.approx(expected["encoder"], rel=1e-3)}
        assert describe(workspace) == {name: near[name] for name in near if name not in without}

    booted.head.run("textmill", "run", recipe, "--local")
    expected = describe(recipe.parent / "local")
    assert len(expected) == 10
    return check


@contextmanager
def running(cluster, recipe, *arguments, status=0, command="run"):
    """Gives the run's process, whose `printed` tells its output so far."""
    log = recipe.with_name("printed")
    with log.open("w") as output:
        line = ["env", "--default-signal=INT", "textmill", command, recipe, *arguments]
        process = cluster.head.start(*line, stdout=output, stderr=subprocess.STDOUT)
    process.printed = log.read_text
    try:
        yield process
        assert process.wait(400) == status
        assert "Traceback" not in log.read_text()
    finally:
        print(log.read_text())


def test_a_submitted_job_spreads_data_and_training(cluster, recipe, equals_a_local_run):
    job = "compute.ray=http://127.0.0.1:8265"
    with running(cluster, recipe, job, "workspace=s3://mill/job") as run:
        for stage in ("masks", "vectors"):  # the lines before each training
            wait_until(lambda stage=stage: f"\n{stage} " in run.printed(), run)
            wait_until(
                lambda: cluster.head.running(TRAINER) and cluster.worker.running(TRAINER), run
            )

    both = rf"\d+ on {HEAD}, \d+ on {cluster.worker.address}"
    spread = re.findall(rf"Ray tasks of (\w+): {both}", run.printed())
    assert {"documents", "chunks", "words", "shards"} <= set(spread)
    assert "Report: s3://mill/job/report.html" in run.printed()
    equals_a_local_run("s3://mill/job")


def test_a_run_survives_losing_a_node_in_each_phase(cluster, recipe, equals_a_local_run):
    workspace = "workspace=s3://mill/losses"
    with running(cluster, recipe, workspace, "--stage=cooccurrence") as run:
        wait_until(lambda: cluster.worker.running("ray::_call"), run)
        cluster.lose_worker()

    for model in ("vectors", "encoder"):
        cluster.add_worker()
        with running(cluster, recipe, workspace, f"--stage={model}") as run:
            wait_until(lambda: cluster.worker.running(TRAINER), run)
            cluster.head.run("python", "-c", AWAIT_CHECKPOINT, f"s3://mill/losses/training/{model}")
            cluster.lose_worker()
        assert "room for 1 of 2 workers" in run.printed()

    equals_a_local_run("s3://mill/losses")


@pytest.mark.long
def test_watch_and_refresh_survive_a_lost_node_and_equal_local_refreshes(cluster, tmp_path):
    """The local workspace takes each batch of text after the cluster's has."""
    network = {"steps": 60, "batch": 4, "length": 32, "warmup": 3, "log_every": 1, "rate": 1e-4}
    network |= {"dropout": 0, "checkpoint_seconds": 1}
    fields = {
        "workspace": "s3://mill/stream",
        "corpus": {"sources": ["s3://mill/arriving/*.jsonl"]},
        "tokenizer": {"size": 300},
        "models": {
            "gpt": network | {"method": "gpt"},
            "lstm": network | {"method": "lstm", "rate": 2e-3},
            "vectors": VECTORS,
            "ngram": {"method": "ngram"},
        },
        "refresh": {"min_text": "1KB", "settle": 0, "steps": 150, "tolerance": 1},
        "compute": {"ray": f"{HEAD}:6379", "train": {"workers": 2}},
    }
    (recipe := tmp_path / "r.yaml").write_text(yaml.safe_dump(fields, sort_keys=False))
    local = f"workspace={tmp_path / 'local'}"

    def add_text(number):
        (folder := tmp_path / f"batch-{number}").mkdir()
        write_jsonl(folder / f"{number}.jsonl", sentences(14_000, seed=number))
        cluster.head.run("python", "-c", UPLOAD, folder, "s3://mill/arriving")

    def assert_equals_a_local_refresh(version):
        cluster.head.run("textmill", "refresh", recipe, local, "--local")
        ours, expected = (
            json.loads(cluster.head.run("python", "-c", PUBLISHED, workspace))
            for workspace in (fields["workspace"], tmp_path / "local")
        )
        assert ours["versions"] == [str(version)] * 4
        assert all(expected[name] for name in ("gpt", "lstm"))
        near = {name: pytest.approx(expected[name], rel=1e-2) for name in ("gpt", "lstm")}
        assert ours == expected | near

    def await_version(number, run):
        wait_until(lambda: re.search(rf"\nngram .* version {number}", run.printed()), run, 600)

    add_text(0)
    with running(cluster, recipe, command="watch") as run:
        await_version(1, run)
        assert_equals_a_local_refresh(1)
        add_text(1)
        cluster.head.run(
            "python", "-c", AWAIT_CHECKPOINT, "s3://mill/stream/training/gpt", "refresh-"
        )
        assert cluster.worker.running(TRAINER)
        cluster.lose_worker()
        await_version(2, run)
        assert_equals_a_local_refresh(2)
        psutil.Process(run.pid).children()[0].send_signal(signal.SIGINT)
    assert "room for 1 of 2 workers" in run.printed()

    cluster.add_worker()
    add_text(2)
    with running(cluster, recipe, command="refresh") as run:
        wait_until(lambda: cluster.worker.running("ray::_call"), run)
        cluster.lose_worker()
    assert_equals_a_local_refresh(3)

    add_text(3)  # This refresh never sees the node alive.
    with running(cluster, recipe, "--stage=vectors", command="refresh") as run:
        pass
    assert "room for 1 of 2 workers with 1 CPU each. Going on" in run.printed()


@pytest.mark.long
def test_stopping_the_submitter_stops_its_job(cluster, recipe):
    job = ["compute.ray=http://127.0.0.1:8265", "workspace=s3://mill/stopped", "--stage=vectors"]
    with running(cluster, recipe, *job, "models.vectors.epochs=100000", status=130) as run:
        wait_until(lambda: cluster.worker.running(TRAINER), run)
        psutil.Process(run.pid).children()[0].send_signal(signal.SIGINT)

    wait_until(
        lambda: not cluster.head.running(TRAINER) + cluster.worker.running(TRAINER), None, 60
    )


def test_a_workspace_that_a_node_cannot_see_is_named(cluster, recipe):
    with running(cluster, recipe, f"workspace={cluster.head.scratch}/w", status=2) as run:
        pass

    assert f"The Ray node {cluster.worker.address} cannot see" in run.printed()


def test_a_portable_runner_gives_the_same_artifacts(cluster, recipe, equals_a_local_run):
    """Through the job API that Flink and Spark are reached by. It listens on every interface."""
    service = "apache_beam.runners.portability.local_job_service_main"
    cluster.head.start("python", "-m", service, "--port", 8099, stderr=subprocess.DEVNULL)
    options = "--runner=PortableRunner, --job_endpoint=127.0.0.1:8099, --environment_type=LOOPBACK"

    for stage in ("cooccurrence", "masks"):  # and so every stage that Beam builds
        arguments = ["workspace=s3://mill/beam", f"compute.beam=[{options}]", f"--stage={stage}"]
        with running(cluster, recipe, *arguments) as run:
            pass
        assert "Ray tasks" not in run.printed()

    equals_a_local_run("s3://mill/beam", without=("vectors", "encoder"))
