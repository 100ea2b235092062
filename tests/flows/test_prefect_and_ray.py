import ipaddress
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
import yaml
from firms import firm_recipe
from labelled import task_of
from pyarrow import parquet
from searching import search_recipe

from checkpoints import save_checkpoint
from helpers import ROOT, build, history, topic_gap
from servers import wait_until
from textmill.flows import run
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.neural import loop

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_server", "shared_ray")]
TWO_WORKERS = "compute.train={workers: 2, threads: 1}"


class Listeners(threading.Thread):
    """Collects the sockets that this process and its descendants listen on."""

    def __init__(self):
        super().__init__(daemon=True)
        self.seen, self.over = set(), threading.Event()

    def run(self):
        while not self.over.wait(0.3):
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                with suppress(psutil.Error):
                    for socket in process.net_connections("inet"):
                        if socket.status in (psutil.CONN_LISTEN, psutil.CONN_NONE):
                            self.seen.add((process.name(), process.pid, *socket.laddr))


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


def flow_runs():
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return sorted(client.read_flow_runs(), key=lambda flow_run: flow_run.created)


def task_runs(count):
    """Of the last flow run. They reach the server a little after it has ended."""
    from prefect import get_client

    last = flow_runs()[-1].id
    with get_client(sync_client=True) as client:
        for _ in range(100):
            found = [task for task in client.read_task_runs() if task.flow_run_id == last]
            if sum(task.state.is_final() for task in found) >= count:
                break
            time.sleep(0.3)
    return {task.name: task for task in found}


def latest_artifacts():
    from prefect import get_client

    with get_client(sync_client=True) as client:
        made = sorted(client.read_artifacts(), key=lambda artifact: artifact.created)
    return {artifact.key: artifact.data for artifact in made}


def log_of_the_last_run():
    from prefect import get_client
    from prefect.client.schemas.filters import LogFilter

    def whole_log():
        lines = [line.message for line in client.read_logs(this_run)]
        return lines if any(line.startswith("The report is") for line in lines) else None

    this_run = LogFilter(flow_run_id={"any_": [flow_runs()[-1].id]})
    with get_client(sync_client=True) as client:
        return wait_until(whole_log, seconds=60)


def vectors_of(result):
    return (result.models["vectors"] / "vectors.txt").read_bytes()


def test_two_workers_give_one_workers_losses_and_listen_only_on_loopback(built, recipe):
    (listeners := Listeners()).start()
    result = run(recipe, [TWO_WORKERS])
    listeners.over.set()

    expected = built[1]
    for key in ("train/mlm", "train/sbo", "train/gradient_norm", "validation/mlm"):
        losses = history(result, "encoder", key)
        assert losses == pytest.approx(history(expected, "encoder", key), rel=1e-4)
    words = result.metrics["encoder"]["whole_words"]
    assert words == pytest.approx(expected.metrics["encoder"]["whole_words"], rel=1e-4)
    assert result.metrics["vectors"] == expected.metrics["vectors"]
    assert vectors_of(result) == vectors_of(expected)
    assert flow_runs()[-1].state.is_completed()

    print(*sorted(listeners.seen), sep="\n")
    ports = {(pid, port) for name, pid, _, port in listeners.seen if "RayTrainWorker" in name}
    workers = [pid for pid, _ in ports]
    assert sum(workers.count(pid) > 1 for pid in set(workers)) == 4  # with Ray's and gloo's
    assert [socket for socket in listeners.seen if not is_loopback(socket[2])] == []


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("fsdp", marks=pytest.mark.long)])
def test_training_stopped_on_two_workers_resumes_on_three(recipe, tmp_path, strategy):
    """With two rows a step, one of the three has nothing to do. Equal losses mean equal rows."""
    recipe["models"]["encoder"] |= {"batch": 2}
    recipe["compute"] = {"train": {"threads": 1, "strategy": strategy}}
    expected = build(recipe, f"workspace={tmp_path / 'unbroken'}")
    shorter = ["models.encoder.steps=9", "models.vectors.epochs=2", "compute.train.workers=2"]
    stage = None if strategy == "ddp" else "encoder"  # word vectors have no strategy
    stopped = history(run(recipe, shorter, stage=stage), "encoder", "train/mlm")

    result = run(recipe, ["compute.train.workers=3"], stage=stage)

    losses, unbroken = (history(r, "encoder", "train/mlm") for r in (result, expected))
    assert losses[:7] == stopped[:7]
    assert losses == pytest.approx(unbroken, rel=1e-4)
    if not stage:
        assert vectors_of(result) == vectors_of(expected)


@pytest.mark.parametrize("strategy", ["ddp", pytest.param("fsdp", marks=pytest.mark.long)])
def test_embedders_have_one_workers_losses_on_two(tmp_path, strategy):
    """In each step one worker has a blank micro-batch. `static` takes negatives from both."""
    brief = {"steps": 4, "batch": 5, "micro_batch": 2, "warmup": 1, "log_every": 1}
    recipe = search_recipe(tmp_path, **brief)
    recipe["models"]["fast"] = brief | {
        "method": "static",
        "init": recipe["models"]["search"]["init"],
    }
    recipe["corpus"] = {"sources": [recipe.pop("tasks")["faq"]["corpus"]]}
    alone = build(recipe, f"workspace={tmp_path / 'alone'}")

    shared = run(recipe, [TWO_WORKERS, f"compute.train.strategy={strategy}"])

    for name in ("search", "fast"):
        expected = history(alone, name, "train/ranking")
        assert history(shared, name, "train/ranking") == pytest.approx(expected, rel=1e-3)


def test_packed_rows_lora_blink_and_a_task_have_one_workers_results_on_two(tmp_path):
    brief = {"steps": 3, "batch": 5, "micro_batch": 2, "warmup": 1, "log_every": 1}
    start = save_checkpoint("qwen", tmp_path / "start")
    recipe = firm_recipe(
        tmp_path,
        packed=brief | {"method": "roberta", "dropout": 0.1},
        lora=brief | {"method": "gpt", "init": start, "lora": 2, "length": 48, "rate": 0.01},
        blink=brief | {"method": "blink"},
    )
    task = task_of(tmp_path, "classify", 10, init="packed", epochs=2, batch=5, micro_batch=2)
    recipe |= {"tasks": {"topics": task | {"workers": 2}}, "tracking": []}
    alone = build(recipe, f"workspace={tmp_path / 'alone'}")

    shared = run(recipe, [TWO_WORKERS])

    for name in ("packed", "lora", "blink", "topics"):
        expected = history(alone, name, "train/gradient_norm")
        assert history(shared, name, "train/gradient_norm") == pytest.approx(expected, rel=1e-3)
    ours, expected = (load(result.models["blink"]).vectors for result in (shared, alone))
    assert ours == pytest.approx(expected, abs=1e-3)


@pytest.mark.long
def test_an_output_on_ray_is_the_local_one(built, recipe, tmp_path):
    paths = tmp_path / "ray.parquet", tmp_path / "local.parquet"
    recipe |= {"models": {}, "outputs": {"o": {"model": str(built[1].models["encoder"])}}}

    run(recipe, [f"outputs.o.path={paths[0]}", "compute.ray=local"])
    build(recipe | {"workspace": str(tmp_path / "local")}, f"outputs.o.path={paths[1]}")

    ours, local = (parquet.read_table(path).to_pydict() for path in paths)
    np.testing.assert_allclose(ours.pop("embedding"), local.pop("embedding"), atol=1e-5)
    assert ours == local


def test_two_workers_learn_word2vec_and_take_torchs_steps_together(recipe):
    skipgram = {"method": "skipgram", "dim": 12, "sample": 0, "epochs": 3}
    recipe["models"] = {"skipgram": skipgram, "glove": recipe["models"]["vectors"]}
    alone = build(recipe, "compute.train.vectors=torch", f"workspace={recipe['workspace']}-1")

    shared = run(recipe, [TWO_WORKERS, "compute.train.vectors=torch"])

    for name, metrics in alone.metrics.items():
        assert shared.metrics[name]["loss"] == pytest.approx(metrics["loss"], rel=0.1)
    assert topic_gap(load(shared.models["skipgram"])) > 0.2


def test_a_users_objective_trains_beside_another_model_in_a_true_graph(
    built, recipe, tmp_path, monkeypatch
):
    import ray.train

    from textmill.flows.ray import train

    reports = tmp_path / "reports.jsonl"

    class Recorder(ray.train.UserCallback):
        def after_report(self, run_context, metrics, checkpoint):
            with reports.open("a") as file:
                print(json.dumps([run_context.run_config.name, metrics[0]]), file=file)

    def trainer_with_recorder(*arguments, run_config, **options):
        run_config.callbacks.append(Recorder())
        return trainer(*arguments, run_config=run_config, **options)

    trainer = train.OneMachineTrainer
    monkeypatch.setattr(train, "OneMachineTrainer", trainer_with_recorder)
    recipe["code"] = str(ROOT / "docs/examples")
    recipe["models"]["encoder"]["method"] = "objectives:detection"

    result = run(recipe, ["compute.train.threads=1"])

    tasks = task_runs(10)
    names = {task.id: name for name, task in tasks.items()}
    edges = {
        name: {names[edge.id] for edge in task.task_inputs["inputs"]}
        for name, task in tasks.items()
    }
    assert edges["documents"] == set()
    assert edges["lines"] == {"chunks", "words"}
    assert edges["vectors"] == {"lines", "cooccurrence"}
    assert edges["encoder"] == {"tokenizer", "shards", "masks"}
    vectors, encoder = tasks["vectors"], tasks["encoder"]
    assert max(vectors.start_time, encoder.start_time) < min(vectors.end_time, encoder.end_time)
    assert vectors_of(result) == vectors_of(built[1])
    last_reports = dict(map(json.loads, reports.read_text().splitlines()))
    assert (
        last_reports["encoder"]["train/detection"]
        == history(result, "encoder", "train/detection")[-1]
    )
    assert last_reports["vectors"]["step"] == 4
    assert f"The model encoder is in {result.models['encoder']}" in log_of_the_last_run()


def test_models_that_train_in_turn_share_their_workers(built, recipe):
    (listeners := Listeners()).start()
    result = run(recipe, ["compute.train.workers=2"])
    listeners.over.set()

    workers = {pid for name, pid, *_ in listeners.seen if "RayTrainWorker" in name}
    assert len(workers) == 2
    wait_until(lambda: not any(map(psutil.pid_exists, workers)), seconds=30)
    assert vectors_of(result) == vectors_of(built[1])
    losses = history(result, "encoder", "train/mlm")
    assert losses == pytest.approx(history(built[1], "encoder", "train/mlm"), rel=1e-4)


def test_a_workers_nan_reaches_the_user_and_fails_the_flow(recipe):
    with pytest.raises(TextmillError, match=r"^vectors: the loss became NaN"):
        run(recipe, ["models.vectors.rate=1e38"], stage="vectors")

    assert flow_runs()[-1].state.is_failed()


def test_a_killed_worker_is_retried_from_its_checkpoint(recipe, tmp_path):
    def kill_the_worker():
        while not any(tmp_path.glob("workspace/training/vectors/*/step-*")):
            time.sleep(0.01)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "RayTrainWorker" in process.name():
                    process.kill()

    recipe["models"]["vectors"] |= {"epochs": 600, "checkpoint_seconds": 0.1}
    expected = build(recipe, f"workspace={tmp_path / 'unbroken'}", stage="vectors")
    threading.Thread(target=kill_the_worker, daemon=True).start()

    result = run(recipe, stage="vectors")

    assert vectors_of(result) == vectors_of(expected)
    assert task_runs(6)["vectors"].run_count == 2
    assert latest_artifacts()["vectors-progress"] == 100


def test_each_stage_is_a_task_with_artifacts_and_reused_ones_are_marked(recipe):
    build(recipe, stage="vectors")

    run(recipe, stage="vectors")
    states = {name: task_run.state_name for name, task_run in task_runs(6).items()}
    run(recipe, stage="tokenizer")

    assert states == dict.fromkeys(
        "documents chunks words lines cooccurrence vectors".split(), "Reused"
    )
    assert task_runs(3)["tokenizer"].state_name == "Completed"
    latest = latest_artifacts()
    assert {"counter": "documents", "count": 300} in json.loads(latest["documents-counters"])
    assert json.loads(latest["vectors-scores"])[0]["score"] == "training loss"
    assert latest["vectors-curves"].startswith("data:image/svg")


def test_fsdp_on_two_workers_gives_one_workers_losses_and_resumes_on_one(built, recipe):
    """Three rows each, in micro-batches of two."""
    sharded = "compute.train={workers: 2, threads: 1, strategy: fsdp, activation_checkpointing: on}"
    recipe["models"]["encoder"] |= {"micro_batch": 2, "validate_every": 2}
    run(recipe, [sharded, "models.encoder.steps=5"], stage="encoder")

    with pytest.MonkeyPatch.context() as patch:
        steps, step = [], loop.train_step
        patch.setattr(loop, "train_step", lambda *a: steps.append(a[-1]) or step(*a))
        result = build(recipe, stage="encoder")

    assert steps == [5, 6, 7, 8, 9, 10]
    for key in ("train/mlm", "train/sbo", "train/gradient_norm"):
        expected = history(built[1], "encoder", key)
        assert history(result, "encoder", key) == pytest.approx(expected, rel=1e-4)


def test_a_prefect_worker_completes_a_deployed_run(recipe, prefect_server, tmp_path):
    def prefect(*arguments):
        environment = os.environ | {"PREFECT_API_URL": prefect_server, "PWD": str(ROOT)}
        command = [sys.executable, "-m", "prefect", "--no-prompt", *arguments]
        subprocess.run(command, cwd=ROOT, env=environment, check=True, timeout=400)

    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    parameters = {"recipe": os.path.relpath(tmp_path / "r.yaml", ROOT), "stage": "vectors"}

    prefect("work-pool", "create", "textmill", "--type", "process")
    prefect("deploy", "--all")
    prefect("deployment", "run", "textmill/pipeline", "--params", json.dumps(parameters))
    prefect("worker", "start", "--pool", "textmill", "--run-once")

    assert flow_runs()[-1].deployment_id
    assert flow_runs()[-1].state.is_completed()
    assert (tmp_path / "workspace/models/vectors/vectors.txt").exists()
