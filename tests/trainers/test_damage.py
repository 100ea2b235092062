"""Files whose bytes have changed, though they have kept their size and mtime."""

import os
import shutil
from pathlib import Path

import pytest
from labelled import task_of, tune

from helpers import ENCODER, build, manifest
from textmill.schemas import TextmillError
from textmill.schemas.workspace import artifacts
from textmill.trainers import load


def damage(path):
    path = Path(path)
    stat = path.stat()
    with path.open("rb+") as file:
        file.seek(stat.st_size // 2)
        file.write(b"\x3c" * 16)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


def weights_of(result):
    return (result.models["encoder"] / "model.safetensors").read_bytes()


@pytest.fixture
def copy(built, tmp_path):
    shutil.copytree(built[0]["workspace"], tmp_path / "copy", symlinks=True)
    return built[0] | {"workspace": str(tmp_path / "copy")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "file"),
    [("encoder", "model.safetensors"), ("encoder", "model.json"), ("vectors", "vectors.txt")],
)
def test_a_damaged_model_is_named_and_then_mended(copy, model, file):
    folder = Path(copy["workspace"], "models", model)
    damage(folder / file)

    with pytest.raises(TextmillError, match=f"damaged files: {file}"):
        load(folder)

    assert build(copy).built == [model]
    assert load(folder)


def test_a_copy_may_lose_its_descriptions_and_not_its_weights(built, tmp_path):
    folder = shutil.copytree(built[1].models["encoder"], tmp_path / "m")
    (folder / "README.md").write_text("Our own card.")
    (folder / "recipe.yaml").unlink()
    assert load(folder).fill("[MASK]")

    (folder / "heads.safetensors").unlink()

    with pytest.raises(TextmillError, match=r"damaged files: heads\.safetensors"):
        load(folder)


def test_nothing_starts_from_a_damaged_model(built, recipe, tmp_path):
    folder = shutil.copytree(built[1].models["encoder"], tmp_path / "m")
    damage(folder / "model.safetensors")

    with pytest.raises(TextmillError, match=r"damaged files: model\.safetensors"):
        build(recipe | {"models": {"m": ENCODER | {"init": str(folder)}}})
    with pytest.raises(TextmillError, match=r"damaged files: model\.safetensors"):
        tune(tmp_path, task_of(tmp_path, "classify", 20, epochs=0), folder)


@pytest.mark.slow
def test_a_damaged_shard_is_built_again(built, copy):
    shard = manifest(copy, "shards").parts[0].files["shard"].path
    damage(shard)

    assert build(copy).built == ["shards"]

    assert f"{shard} is damaged" in Path(copy["workspace"], "logs/textmill.log").read_text()
    intact = manifest(built[0], "shards").parts[0].files["shard"].path
    assert Path(shard).read_bytes() == Path(intact).read_bytes()


@pytest.mark.slow
def test_damage_that_no_time_shows_is_named_when_the_file_is_read(copy):
    shard = manifest(copy, "shards").parts[0].files["shard"].path
    damage(shard)
    for listing in Path(copy["workspace"], "data/shards").rglob("*.json"):
        listing.touch()  # as a copy that keeps no times may leave them

    with pytest.raises(TextmillError, match=f"{Path(shard).name} is missing or damaged"):
        build(copy, "models.encoder.rate=0.01")

    assert "shards" in build(copy, "models.encoder.rate=0.01").built


@pytest.mark.slow
def test_a_copied_workspace_is_read_through_only_once(copy, monkeypatch):
    build(copy)
    read = []
    checksum = artifacts.checksum
    monkeypatch.setattr(artifacts, "checksum", lambda path: read.append(path) or checksum(path))
    artifacts._checksum_at.cache_clear()  # as in another process

    assert (build(copy).built, read) == ([], [])


@pytest.mark.slow
def test_a_damaged_checkpoint_is_named_and_skipped(built, recipe):
    build(recipe, "models.encoder.steps=5", stage="encoder")
    [checkpoint] = Path(recipe["workspace"], "training").rglob("step-4.safetensors")
    damage(checkpoint)

    assert weights_of(build(recipe, stage="encoder")) == weights_of(built[1])
    assert str(checkpoint) in Path(recipe["workspace"], "logs/textmill.log").read_text()


@pytest.mark.slow
def test_a_seeds_damaged_weights_are_trained_again(tmp_path):
    task = task_of(tmp_path, "classify", 20, epochs=1)
    folder, _ = tune(tmp_path, task, "random")
    intact = (folder / "task.weights").read_bytes()
    damage(*(tmp_path / "tuned/training").rglob("seed-0.weights"))
    damage(folder / "task.weights")

    assert (tune(tmp_path, task, "random")[0] / "task.weights").read_bytes() == intact
