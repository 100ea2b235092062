"""`export` and `compare -o` replace nothing unasked, and some files never."""

import shutil
from pathlib import Path

import pytest
from commands import call
from labelled import task_of, tune

from helpers import build, small_recipe
from textmill.schemas import TextmillError
from textmill.schemas.storage.atomic import read_json, write_json


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    build(small_recipe(folder), "models.encoder.steps=1", "tracking=[]", "compute.train.threads=1")
    (folder / "labels.csv").write_text("text,label\n")
    state = folder / "workspace/workspace.json"
    write_json(state, read_json(state) | {"inputs": [str(folder / "labels.csv")]})
    (folder / "link.txt").symlink_to("corpus.jsonl")
    (folder / "shortcut").symlink_to("workspace/data")
    (folder / "latest").symlink_to("workspace/models/vectors")
    return folder


@pytest.mark.parametrize(
    ("model", "format", "taken"),
    [
        ("vectors", "word2vec", "out"),
        ("vectors", "projector", "out/words.tsv"),
        ("vectors", "projector", "out/vectors.tsv"),
        ("encoder", "text-only", "out/README.md"),
    ],
)
def test_a_file_is_replaced_only_by_force(project, tmp_path, model, format, taken):
    mine = tmp_path / taken
    mine.parent.mkdir(exist_ok=True)
    mine.write_text("mine")
    export = "export", project / "workspace/models" / model, "-f", format, "-o", tmp_path / "out"

    with pytest.raises(TextmillError, match=f"{mine.name} exists.*--force"):
        call(*export)
    assert contents(tmp_path) == {mine: b"mine"}

    call(*export, "--force")
    assert mine.read_text() != "mine"


@pytest.mark.parametrize(
    "model", ["workspace/models/vectors", "workspace/models/vectors@1", "latest"]
)
@pytest.mark.parametrize(
    "target",
    [
        *("corpus.jsonl", "link.txt", "labels.csv", "workspace/../corpus.jsonl"),
        *("workspace/models/vectors/vectors.txt", "workspace/versions/encoder/1/new.txt"),
        *("workspace/models/new", "workspace/ledger.json", "workspace/ids/new", "shortcut/new"),
        *("latest/new.txt", "workspace/logs/textmill.log"),
    ],
)
def test_sources_and_the_workspace_are_never_written_to(project, model, target):
    before = contents(project)

    with pytest.raises(TextmillError, match="never written to"):
        call("export", project / model, "-o", project / target, "--force")

    assert contents(project) == before


def test_a_file_of_vectors_and_a_copied_model_are_kept_too(project, tmp_path):
    copy = shutil.copytree(project / "workspace/models/vectors", tmp_path / "copy")
    file = shutil.copy(copy / "vectors.txt", tmp_path)

    for target in (file, copy / "vectors.txt"):
        with pytest.raises(TextmillError, match="never written to"):
            call("export", file, "-f", "glove", "-o", target, "--force")


def test_a_new_file_may_lie_beside_the_workspaces_own(project):
    out = project / "workspace/vectors.txt"

    call("export", project / "latest", "-o", out)

    assert out.read_bytes() == (project / "latest/vectors.txt").read_bytes()


def test_compare_draws_over_a_picture_only_by_force(tmp_path):
    model = tune(tmp_path, task_of(tmp_path, "classify", 20, epochs=1), "random")[0]
    picture = tmp_path / "scores.svg"
    picture.write_text("mine")

    with pytest.raises(TextmillError, match="--force"):
        call("compare", model, "-o", picture)
    with pytest.raises(TextmillError, match="never written to"):
        call("compare", model, "-o", Path(model, "scores.svg"), "--force")
    call("compare", model, "-o", picture, "--force")

    assert "<svg" in picture.read_text()
