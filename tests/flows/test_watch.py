import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
import yaml
from streams import (
    deliver,
    freshness,
    ids_in,
    lines_of,
    records,
    stream_recipe,
    take_in,
    unordered,
    with_the_same_ids,
)

from helpers import ENCODER, TEXTMILL, VECTORS, build
from servers import wait_until
from textmill.flows.incremental.file_stability import FileStability
from textmill.flows.incremental.watcher import Watcher
from textmill.schemas import TextmillError
from textmill.schemas.config.loading import load_recipe
from textmill.trainers import load, methods

KILLS = int(os.environ.get("TEXTMILL_KILLS", "6"))


@pytest.fixture
def stream(tmp_path):
    return stream_recipe(tmp_path, vectors=VECTORS) | {"refresh": {"settle": 0, "tolerance": 1}}


def version(recipe, name="vectors"):
    return freshness(recipe)["models"][name]["published"]


def test_a_file_has_settled_once_it_is_closed_and_at_rest(tmp_path, monkeypatch):
    stability = FileStability()
    path = tmp_path / "file"
    now = [0]
    stability.settle_seconds = 100
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def after(seconds, may_grow=False):
        now[0] += seconds
        return stability.is_settled(path, may_grow)

    with path.open("w", buffering=1) as file:
        assert not after(0)
        assert not after(150)
        file.write("more\n")
        assert not after(50)
        assert after(110, may_grow=True)
        file.write("more\n")
    assert [after(0), after(99), after(2)] == [False, False, True]


@pytest.mark.slow
def test_it_waits_for_a_file_that_is_being_written_and_follows_one_that_grows(stream, tmp_path):
    stream["refresh"]["settle"] = 0.2
    take_in(stream)
    watcher = Watcher(stream, local=True)

    with (
        (tmp_path / "inbox/slow.txt").open("w") as slow,
        (tmp_path / "inbox/log.jsonl").open("w") as log,
    ):
        print("the first half", end=" ", file=slow, flush=True)
        print(lines_of(records("log", 2)) + '{"id": "last", ', end="", file=log, flush=True)
        time.sleep(0.3)
        watcher.poll()
        assert ids_in(stream)[200:] == ["log-0", "log-1"]
        print("and the second", file=slow)
        print('"text": "done"}', file=log)

    wait_until(lambda: watcher.poll() and len(ids_in(stream)) == 204, seconds=60)
    assert '"the first half and the second"' in "".join(unordered(stream, "documents"))


@pytest.mark.slow
def test_it_trains_once_enough_text_or_time_has_built_up(stream, tmp_path, capsys):
    (recipe := tmp_path / "r.yaml").write_text(yaml.safe_dump(stream))
    watcher = Watcher(recipe, ["refresh.min_text=20kB"], local=True)
    seen = []
    for name, count in (("a", 0), ("b", 30), ("c", 30), ("d", 1)):
        deliver(stream, f"{name}.jsonl", records(name, count))
        watcher.poll()
        seen.append(version(stream))
    assert seen == [1, 1, 2, 2]

    recipe.write_text("workspace: [")
    watcher.poll()
    watcher.poll()
    assert capsys.readouterr().out.count("not valid YAML") == 1

    stream["refresh"]["max_wait"] = "0.01s"
    recipe.write_text(yaml.safe_dump(stream))
    watcher.poll()
    assert version(stream) == 3


def test_it_starts_on_an_empty_folder(stream, tmp_path, capsys):
    (tmp_path / "inbox/first.jsonl").unlink()
    (watcher := Watcher(stream, local=True)).poll()
    assert "No source has any text yet." in capsys.readouterr().out

    deliver(stream, "first.jsonl", records("first", 100))
    watcher.poll()

    assert "bread" in load(f"{stream['workspace']}/models/vectors")


@pytest.mark.slow
def test_text_is_taken_in_while_a_model_trains_and_is_new_to_the_next(stream, monkeypatch):
    take_in(stream)
    watcher = Watcher(stream, ["refresh.min_text=1"], local=True)
    train = methods.train

    def slowly(job):
        for step in range(4):  # each outdates, and then removes, what the one before it made
            deliver(stream, "late.jsonl", records(f"late{step}", 20))
            wait_until(lambda id=f"late{step}-0": id in ids_in(stream), seconds=60)
        train(job)

    deliver(stream, "early.jsonl", records("early", 20))
    with monkeypatch.context() as patch:
        patch.setattr(methods, "train", slowly)
        watcher.poll()

    status = freshness(stream)["models"]["vectors"]
    assert status["published"] == 2
    assert 10 < status["backlog"]["documents"] <= 20
    watcher.poll()
    assert version(stream) == 3


def test_a_ray_job_cannot_watch(stream):
    with pytest.raises(TextmillError, match="schedule the refresh deployment"):
        Watcher(stream, ["compute.ray=http://127.0.0.1:1"])


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_double_nothing(stream, tmp_path):
    stream["models"]["encoder"] = ENCODER
    stream["refresh"] |= {"settle": 0.2, "min_text": "8kB", "grow": True, "keep": 2}
    build(stream)
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(stream))
    workspace = Path(stream["workspace"])
    draw = random.Random(0)
    done = threading.Event()
    sent = records("first", 200)

    def produce():
        for number in range(10**6):
            sent.extend(new := records(f"b{number}", 4))
            if number % 2:
                deliver(stream, f"{number}.jsonl", new)
            else:
                for half in (lines_of(new)[:300], lines_of(new)[300:]):
                    with (tmp_path / "inbox/log.jsonl").open("a") as log:
                        log.write(half)
                    time.sleep(0.3)
            if done.wait(1):
                return

    def written(under):
        return [(folder, *names) for folder, _, names in os.walk(workspace / under)]

    def at_some_moment(process, under):
        """Soon after a write to that folder, so that kills also fall amid publishing."""
        wait_until(lambda: (workspace / ".holder").exists(), process)
        time.sleep(draw.uniform(0, 6))
        for _ in range(draw.randint(1, 8)):
            before, deadline = written(under), time.monotonic() + 30
            while written(under) == before and time.monotonic() < deadline:
                time.sleep(0.001)

    def start():
        return subprocess.Popen([TEXTMILL, "watch", tmp_path / "r.yaml", "--local"])

    (producer := threading.Thread(target=produce, daemon=True)).start()
    try:
        for number in range(KILLS):
            with start() as process:
                try:
                    at_some_moment(process, ("data", "versions")[number % 2])
                finally:
                    process.kill()
            assert process.returncode == -signal.SIGKILL
            assert "bread" in load(workspace / "models/vectors")
            assert load(workspace / "models/encoder").fill("the [MASK]")
    finally:
        done.set()
        producer.join()
    sent += (last := records("last", 4))
    deliver(stream, "last.jsonl", last)  # or the next could be ended before it has begun
    with start() as process:
        try:
            wait_until(lambda: not freshness(stream)["backlog"]["files"], process)
        finally:
            process.terminate()
    assert process.returncode == 0

    take_in(stream)
    assert ids_in(stream) == sorted(record["id"] for record in sent)
    take_in(rebuilt := with_the_same_ids(stream, tmp_path / "rebuilt"))
    for stage in ("words", "cooccurrence", "shards"):
        assert unordered(stream, stage) == unordered(rebuilt, stage)
    assert min(version(stream), version(stream, "encoder")) > 1
    assert not list(workspace.rglob("*.textmill-tmp"))
    print(f"{len(sent)} documents, versions {version(stream)} and {version(stream, 'encoder')}")


@pytest.mark.slow
@pytest.mark.long
def test_a_scheduled_refresh_fires_and_publishes(stream, prefect_server, tmp_path):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    from textmill.flows.prefect.deployments import deploy
    from textmill.flows.reaper import end

    build(stream)
    deliver(stream, "new.jsonl", records("new", 30))
    template = ProcessWorker.get_default_base_job_template()
    pool = WorkPoolCreate(name="fresh", type="process", base_job_template=template)
    with get_client(sync_client=True) as client:
        client.create_work_pool(pool)
        deploy(load_recipe(stream), "fresh", "fresh")
        deployment = client.read_deployment_by_name("textmill/fresh-refresh")
        assert [schedule.active for schedule in deployment.schedules] == [False]
        deploy(load_recipe(stream, ["refresh.cron='* * * * *'"]), "fresh", "fresh")

        command = [Path(TEXTMILL).with_name("prefect"), "worker", "start", "--pool", "fresh"]
        worker = psutil.Popen(command, env=os.environ | {"PREFECT_API_URL": prefect_server})
        try:
            [run, *_] = wait_until(
                lambda: [
                    run
                    for run in client.read_flow_runs()
                    if run.deployment_id == deployment.id and run.state.is_final()
                ],
                worker,
                seconds=400,
            )
        finally:
            client.delete_deployment(deployment.id)
            end(worker)

    assert (run.state.is_completed(), run.auto_scheduled) == (True, True)
    assert version(stream) == 2
    assert "new-0" in ids_in(stream)
