import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from helpers import TEXTMILL, build, examples_of, manifest
from servers import answers, free_port, wait_until
from textmill.flows.engine import observer
from textmill.schemas.errors import TextmillError, TransientError
from textmill.schemas.storage.paths import Url, copy_file, locate, remove_folder
from textmill.trainers import ShardDataset, load, methods
from textmill.trainers.neural import loop, prefetching
from textmill.transforms.corpus import parsing
from textmill.transforms.text.masking import mixing
from textmill.transforms.tokens import mask_blocks

STAGES = "documents chunks words lines cooccurrence tokenizer shards masks".split()


@pytest.fixture
def gcs(monkeypatch, tmp_path):
    """An empty bucket of an emulator on loopback."""
    port = free_port()
    program = shutil.which("gcp-storage-emulator", path=Path(TEXTMILL).parent)
    options = f"start --host 127.0.0.1 --port {port} --in-memory --default-bucket b -q".split()
    with subprocess.Popen([program, *options], cwd=tmp_path) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/"), server)
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
            yield locate("gs://b")
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3", "gcs"])
def test_a_workspace_in_a_bucket_equals_one_on_a_disk(store, recipe, tmp_path, request):
    bucket = request.getfixturevalue(store)
    copy_file(tmp_path / "corpus.jsonl", bucket / "text/corpus.jsonl")
    recipe["corpus"]["sources"] = [f"{bucket}/text/*.jsonl"]
    remote = recipe | {"workspace": f"{bucket}/w"}

    expected, result = build(recipe), build(remote)
    shutil.rmtree(os.environ["TEXTMILL_CACHE"])

    for stage in STAGES:
        assert manifest(remote, stage).content == manifest(recipe, stage).content
    assert result.metrics == expected.metrics
    for name in ("vectors/vectors.txt", "encoder/model.safetensors"):
        published = (bucket / "w/models" / name).read_bytes()
        assert published == (tmp_path / "workspace/models" / name).read_bytes()
    ours, theirs = (load(r.models["encoder"]).fill("a [MASK]") for r in (result, expected))
    assert ours == theirs
    assert ShardDataset(remote["workspace"])[3].equal(ShardDataset(recipe["workspace"])[3])
    assert b"Masked examples" in result.report.read_bytes()
    assert any("tfevents" in file.name for file in (bucket / "w/logs/tensorboard").files())
    assert build(remote).built == []


@pytest.mark.slow
def test_commands_take_urls_also_for_the_recipe(s3, recipe, tmp_path):
    def textmill(*arguments):
        return subprocess.check_output([TEXTMILL, *arguments], text=True, cwd=tmp_path)

    recipe |= {"workspace": "w", "corpus": {"sources": ["corpus.jsonl"]}}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    for name in ("r.yaml", "corpus.jsonl"):
        copy_file(tmp_path / name, s3 / name)

    assert f"Report: {s3}/w/report.html" in textmill(
        "run", f"{s3}/r.yaml", "--local", "--stage=vectors"
    )
    assert "version 1" in textmill("status", f"{s3}/w")
    assert "bread" in textmill("show", f"{s3}/w", "words", "--limit", "0")
    assert "cosine" in textmill("neighbors", f"{s3}/w/models/vectors@1", "bread")


@pytest.mark.slow
def test_a_passing_fault_of_the_store_costs_only_the_work_since_the_checkpoint(
    s3, built, recipe, monkeypatch, capsys
):
    def upload(url, path, real=Url.upload):
        if url.name == "step-6.safetensors" and steps.count(6) == 1:
            raise TransientError("The store did not answer.")
        real(url, path)

    steps, step = [], loop.train_step
    monkeypatch.setattr(loop, "train_step", lambda *a: steps.append(a[-1]) or step(*a))
    monkeypatch.setattr(Url, "upload", upload)
    monkeypatch.setattr(observer, "RETRY_SECONDS", (0,))

    result = build(
        recipe, f"workspace={s3}/w", "models.encoder.checkpoint_seconds=0", stage="encoder"
    )

    assert steps == [1, 2, 3, 4, 5, 6, 6, 7, 8, 9, 10]
    assert result.metrics["encoder"] == built[1].metrics["encoder"]
    assert "did not answer. Trying again." in capsys.readouterr().out


@pytest.mark.slow
def test_a_run_that_lost_its_lease_adds_no_version(s3, recipe, monkeypatch):
    def train_and_lose(job, train=methods.train):
        train(job)
        remove_folder(s3 / "w/.leases")

    monkeypatch.setattr(methods, "train", train_and_lose)
    with pytest.raises(TextmillError, match="another took it over"):
        build(recipe, f"workspace={s3}/w", stage="vectors")

    assert not (s3 / "w/versions").files()


@pytest.mark.parametrize(("forgiven_seconds", "expected"), [(600, 4), (-1, 21)])
def test_a_fault_that_stays_ends_the_run(monkeypatch, forgiven_seconds, expected):
    def work(_):
        attempts.append(1)
        raise TransientError("down")

    attempts = []
    monkeypatch.setattr(observer, "FORGIVEN_SECONDS", forgiven_seconds)
    monkeypatch.setattr(observer, "RETRY_SECONDS", (0, 0, 0))
    with pytest.raises(TransientError):
        observer.Observer().follow("words", [], work)

    assert len(attempts) == expected


@pytest.mark.slow
def test_shards_are_fetched_before_the_steps_that_read_them(s3, recipe, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 1000)
    monkeypatch.setattr(mixing, "WINDOW_PARTS", 2)
    monkeypatch.setattr(mask_blocks, "BLOCK_TOKENS", 10 * 24)
    monkeypatch.setattr(prefetching, "BLOCKS_AHEAD", 4)
    recipe["workspace"] = f"{s3}/w"
    build(recipe, "models.encoder.steps=20", stage="masks")
    shutil.rmtree(os.environ["TEXTMILL_CACHE"])
    examples, shards = examples_of(recipe), manifest(recipe, "shards").parts

    examples.batch(range(6))
    for thread in threading.enumerate():
        if thread.name == "textmill-prefetch":
            thread.join()

    cached = {number for number, shard in enumerate(shards) if shard.files["shard"].cached()}
    assert 2 < len(cached) < len(shards) / 2
    assert cached == set(examples.segments(range(40)).values[:, 0])
