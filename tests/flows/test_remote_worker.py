"""Deployments that a separate Prefect worker runs, as on a team's server."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest
import yaml

from helpers import TEXTMILL, VECTORS, build, rows, sentences, write_jsonl
from nodes import HEAD, PREFECT, Cluster
from servers import wait_until
from textmill.flows.reaper import end

pytestmark = pytest.mark.slow

POOL = "remote"
PREFECT_COMMAND = [sys.executable, "-P", "-m", "prefect"]
# The worker creates its pool, if the server lacks it.
START_WORKER = [*PREFECT_COMMAND, "worker", "start", "--pool", POOL, "--type", "process"]
FINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
TRAINER = "ray::RayTrainWorker"
DASHBOARD = "http://127.0.0.1:8265"
LIST_JOBS = """
import sys
from ray.job_submission import JobSubmissionClient
print(*(job.status for job in JobSubmissionClient(sys.argv[1]).list_jobs() if job.submission_id))
"""
CLEANERS = """
def strip_footer(text):
    return text.partition(" -- ")[0]
"""
# Asks the server for each path and JSON body on the standard input, and prints each answer.
RELAY = """
import json, sys, urllib.request
for line in sys.stdin:
    path, body = json.loads(line)
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(sys.argv[1] + path, data, {"Content-Type": "application/json"})
    try:
        answer = json.load(urllib.request.urlopen(request, timeout=60))
    except OSError:
        answer = None
    print(json.dumps(answer), flush=True)
"""


def start_run(request, name):
    """Prefect's own server answers 503 while its database is locked, so requests are repeated."""
    deployment = wait_until(lambda: request(f"/deployments/name/textmill/{name}"), seconds=60)
    path = f"/deployments/{deployment['id']}/create_flow_run"
    return wait_until(lambda: request(path, {}), seconds=60)["id"]


def state_of(request, run):
    time.sleep(0.5)  # faster polling would take the server's CPU from the run
    return (request(f"/flow_runs/{run}") or {}).get("state_type")


def await_final_state(request, run, worker):
    wait_until(lambda: state_of(request, run) in FINAL_STATES, worker)
    return state_of(request, run)


@contextmanager
def worker_in(home, server):
    """Starts a worker that shares only the installed packages and the disk with the tests."""
    home.mkdir()
    environment = os.environ | {
        "HOME": str(home),
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_API_URL": server,
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    with psutil.Popen(START_WORKER, cwd=home, env=environment) as worker:
        try:
            yield worker
        finally:
            end(psutil.Process(worker.pid))


def test_a_worker_runs_a_deployment_and_its_code_without_the_recipes_folder(
    prefect_server, tmp_path
):
    def request(path, body=None):
        method = "GET" if body is None else "POST"
        answer = httpx.request(method, prefect_server + path, json=body, timeout=60)
        return answer.json() if answer.is_success else None

    texts = list(sentences(60))
    write_jsonl(tmp_path / "texts.jsonl", [f"{text} -- Sent from a phone" for text in texts])
    corpus = {"sources": ["../texts.jsonl"], "steps": ["cleaners:strip_footer"], "dedup": "none"}
    recipe = {
        "workspace": str(tmp_path / "workspace"),
        "corpus": corpus,
        "models": {"counts": {"method": "ppmi", "dim": 4}},
        "tracking": [],
    }
    project = tmp_path / "project"
    project.mkdir()
    (project / "cleaners.py").write_text(CLEANERS)
    (project / "remote.yaml").write_text(yaml.safe_dump(recipe))

    with worker_in(tmp_path / "home", prefect_server) as worker:
        wait_until(lambda: request(f"/work_pools/{POOL}"), worker)
        subprocess.run(
            [TEXTMILL, "deploy", "remote.yaml", "--pool", POOL],
            cwd=project,
            env=os.environ | {"PREFECT_API_URL": prefect_server},
            check=True,
        )
        shutil.rmtree(project)

        assert await_final_state(request, start_run(request, "remote"), worker) == "COMPLETED"

    assert [row["text"] for row in rows(recipe, "documents")] == texts
    assert (tmp_path / "workspace/models/counts/vectors.txt").exists()


@pytest.fixture
def head():
    """A cluster's only node, with Ray and a Prefect server. Its network reaches nothing else."""
    cluster = Cluster()
    try:
        cluster.head.run("ip", "address", "add", f"{HEAD}/32", "dev", "lo")
        # The worker hears of a cancellation through the server's background services.
        cluster.head.start(*PREFECT_COMMAND, "server", "start", "--no-ui")
        ray_options = ["--num-cpus=1", "--object-store-memory=100000000", "--disable-usage-stats"]
        ray = cluster.head.start(
            "ray", "start", "--head", f"--node-ip-address={HEAD}", *ray_options
        )
        assert ray.wait() == 0
        yield cluster.head
    finally:
        cluster.close()


def test_cancel_stops_the_runs_ray_job_and_frees_the_workspace(head, recipe, tmp_path):
    relay = head.start(
        "python", "-c", RELAY, PREFECT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def request(path, body=None):
        print(json.dumps([path, body]), file=relay.stdin, flush=True)
        return json.loads(relay.stdout.readline())

    def job_states():
        return head.run("python", "-c", LIST_JOBS, DASHBOARD).split()

    recipe |= {"models": {"vectors": VECTORS}, "tracking": []}
    path = tmp_path / "endless.yaml"
    path.write_text(yaml.safe_dump(recipe))
    wait_until(lambda: request("/health"), relay)
    worker = head.start("env", "PREFECT_WORKER_QUERY_SECONDS=1", *START_WORKER)
    wait_until(lambda: request(f"/work_pools/{POOL}"), worker)
    overrides = [f"compute.ray={DASHBOARD}", "models.vectors.epochs=100000"]
    head.run("textmill", "deploy", path, "--pool", POOL, *overrides)
    run = start_run(request, "endless")
    wait_until(lambda: head.running(TRAINER) or state_of(request, run) in FINAL_STATES, worker)
    assert state_of(request, run) == "RUNNING"

    request(f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})  # as the UI does

    assert await_final_state(request, run, worker) == "CANCELLED"
    wait_until(lambda: not head.running(TRAINER), seconds=60)
    wait_until(lambda: job_states() == ["STOPPED"], seconds=60)
    assert build(recipe).built == ["vectors"]  # a workspace that is in use would be refused
