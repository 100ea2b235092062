import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import build, small_recipe, write_jsonl
from servers import S3_KEYS, answers, free_port, minio, wait_until
from textmill.flows.telemetry import disable_prefect_telemetry
from textmill.schemas.storage.paths import locate

RAY_NICENESS = 15

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Before anything imports Prefect: no analytics, and none of the developer's servers."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = home = tempfile.mkdtemp(prefix="textmill-prefect-")
    os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "WANDB_"))]:
        del os.environ[name]
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "TEXTMILL_CACHE": f"{home}/cache"}
    disable_prefect_telemetry()
    if hasattr(config, "workerinput"):
        share_the_cores()


def share_the_cores():
    """With the other processes of pytest-xdist."""
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"  # torch's idle threads would spin
    os.nice(max(0, RAY_NICENESS - os.nice(0)))  # Ray's workers would starve


def pytest_itemcollected(item):
    if item.get_closest_marker("long"):
        item.add_marker("slow")


def pytest_ignore_collect(collection_path, config):
    """`pytest -m gpu` must work where Beam and the peers, which other tests import, are absent."""
    if config.option.markexpr == "gpu" and collection_path.match("test_*.py"):
        return "mark.gpu" not in collection_path.read_text("utf-8")
    return None


@pytest.fixture
def recipe(tmp_path):
    return small_recipe(tmp_path)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A recipe and the result of running it, for tests that only read."""
    recipe = small_recipe(tmp_path_factory.mktemp("built"))
    return recipe, build(recipe)


@pytest.fixture
def corpus_of(tmp_path):
    """Makes a recipe with no models that trains on every one of the given documents."""

    def make(texts, **keys):
        source = str(write_jsonl(tmp_path / "texts.jsonl", texts))
        corpus = {"sources": [source], "validation": 0, "dedup": "none"}
        return {"workspace": str(tmp_path / "workspace"), "corpus": corpus, **keys}

    return make


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("TEXTMILL_DATA"):
        pytest.skip("TEXTMILL_DATA does not name the folder of real corpora")
    return Path(os.environ["TEXTMILL_DATA"]).absolute()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The address of a real MinIO on loopback."""
    address = f"127.0.0.1:{free_port()}"
    command = minio(tmp_path_factory.mktemp("minio"), address)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: answers(f"http://{address}/minio/health/cluster"), server)
            yield address
        finally:
            server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty bucket."""
    from pyarrow.fs import S3FileSystem

    for name, value in (S3_KEYS | {"AWS_ENDPOINT_URL": f"http://{s3_server}"}).items():
        monkeypatch.setenv(name, value)
    store = S3FileSystem(
        endpoint_override=s3_server, scheme="http", region="us-east-1", allow_bucket_creation=True
    )
    store.create_dir(name := uuid.uuid4().hex)
    return locate(f"s3://{name}")


@pytest.fixture(scope="module")
def shared_ray():
    from textmill.flows.ray.local import local_ray

    with local_ray(cpus=4):
        yield


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The URL of a real server on loopback, which flows in this process use too."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    port = free_port()
    url, log = f"http://127.0.0.1:{port}/api", tmp_path_factory.mktemp("prefect") / "server.log"
    command = ["server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "prefect", *command], stdout=output, stderr=output
        )
    try:
        wait_until(lambda: answers(f"{url}/health"), server)
        with temporary_settings({PREFECT_API_URL: url}):
            yield url
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            EventsWorker.drain_all()
            APILogWorker.drain_all()
    finally:
        server.terminate()
        server.wait()
