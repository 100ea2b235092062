import ipaddress
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest
import yaml

from helpers import ROOT, build, history
from textmill.flows import run
from textmill.schemas import TextmillError
from textmill.trainers.neural import loop

pytestmark = pytest.mark.usefixtures("prefect_server", "shared_ray")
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
    assert flow_runs()[-1].state.is_completed()

    print(*sorted(listeners.seen), sep="\n")
    ports = {(pid, port) for name, pid, _, port in listeners.seen if "RayTrainWorker" in name}
    workers = [pid for pid, _ in ports]
    assert sum(workers.count(pid) > 1 for pid in set(workers)) == 2  # Ray's socket, and gloo's
    assert [socket for socket in listeners.seen if not is_loopback(socket[2])] == []


def test_a_run_stopped_on_one_worker_resumes_on_three(recipe, tmp_path):
    """With two rows a step, one of the three has nothing to do."""
    recipe["models"]["encoder"] |= {"batch": 2, "checkpoint_seconds": 0}
    expected = build(recipe, f"workspace={tmp_path / 'unbroken'}", stage="encoder")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        step = loop.train_step
        patch.setattr(loop, "train_step", lambda *a: step(*a) if a[-1] < 8 else sys.exit())
        build(recipe, stage="encoder")

    result = run(recipe, ["compute.train={workers: 3, threads: 1}"], stage="encoder")

    losses, unbroken = (history(r, "encoder", "train/mlm") for r in (result, expected))
    assert losses[:7] == unbroken[:7]
    assert losses == pytest.approx(unbroken, rel=1e-4)


def test_a_workers_nan_reaches_the_user_and_fails_the_flow(recipe):
    with pytest.raises(TextmillError, match=r"^vectors: the loss became NaN"):
        run(recipe, ["models.vectors.rate=1e38"], stage="vectors")

    assert flow_runs()[-1].state.is_failed()


def test_a_killed_worker_is_named_without_a_traceback(recipe, tmp_path):
    def kill_the_worker():
        while not any(tmp_path.glob("workspace/training/vectors/*/progress.json")):
            time.sleep(0.1)
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "RayTrainWorker" in process.name():
                    process.kill()

    threading.Thread(target=kill_the_worker, daemon=True).start()

    with pytest.raises(TextmillError, match="vectors: a training worker failed or was killed"):
        run(recipe, ["models.vectors.epochs=20000", "tracking=[]"], stage="vectors")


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
