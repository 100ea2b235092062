import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pytest
from hypothesis import settings

from helpers import ENCODER, VECTORS, build, sentences, write_jsonl
from textmill.flows.quiet import keep_prefect_at_home

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Before anything imports Prefect: no analytics, and not the developer's own server."""
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = home = tempfile.mkdtemp(prefix="textmill-prefect-")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    keep_prefect_at_home()


def small_recipe(folder):
    return {
        "workspace": str(folder / "workspace"),
        "corpus": {
            "sources": [str(write_jsonl(folder / "corpus.jsonl", sentences(300)))],
            "validation": 0.1,
        },
        "tokenizer": {"size": 300},
        "models": {"vectors": dict(VECTORS), "encoder": dict(ENCODER)},
    }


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
def shared_ray():
    from textmill.flows.ray_train import local_ray

    with local_ray(cpus=4):
        yield


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The URL of a real server on loopback, which flows in this process use too."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/api", tmp_path_factory.mktemp("prefect") / "server.log"
    command = ["server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "prefect", *command], stdout=output, stderr=output
        )
    try:
        for _ in range(600):
            try:
                urllib.request.urlopen(f"{url}/health").close()
                break
            except OSError:
                assert server.poll() is None, log.read_text()
                time.sleep(0.3)
        with temporary_settings({PREFECT_API_URL: url}):
            yield url
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            EventsWorker.drain_all()
            APILogWorker.drain_all()
    finally:
        server.terminate()
        server.wait()
