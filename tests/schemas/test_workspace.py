import os
import shutil
from pathlib import Path

import pytest

from textmill.schemas import Part, TextmillError
from textmill.schemas.storage.atomic import atomic_write, read_json, temporary_name, write_json
from textmill.schemas.workspace.artifacts import File, Manifest
from textmill.schemas.workspace.versions import Versions, find_model
from textmill.schemas.workspace.workspace import Workspace


@pytest.fixture
def manifest_path(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/data").write_text("1234")
    part = Part(files={"data": File.at(tmp_path / "a/data")})
    Manifest("words", "key", {}, {}, [part]).write(tmp_path / "a/manifest.json")
    return tmp_path / "a/manifest.json"


def test_a_moved_artifact_is_whole(manifest_path, tmp_path):
    shutil.move(manifest_path.parent, tmp_path / "b")

    [part] = Manifest.read(tmp_path / "b/manifest.json").parts

    assert Path(part.files["data"].path).read_text() == "1234"


@pytest.mark.parametrize(("text", "whole"), [("1234", True), ("1235", False), ("12", False)])
def test_a_touched_file_is_judged_by_its_content(manifest_path, text, whole):
    (manifest_path.parent / "data").write_text(text)
    os.utime(manifest_path.parent / "data", ns=(0, manifest_path.stat().st_mtime_ns + 10**9))

    assert (Manifest.read(manifest_path) is not None) == whole


def test_a_later_format_is_refused(manifest_path):
    write_json(manifest_path, read_json(manifest_path) | {"format": 99})
    with pytest.raises(TextmillError, match="Upgrade textmill"):
        Manifest.read(manifest_path)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "f") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt

    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_second_run_is_told_who_holds_the_workspace(tmp_path):
    with Workspace(tmp_path).locked(), pytest.raises(TextmillError, match=f"process {os.getpid()}"):
        Workspace(tmp_path).locked().__enter__()


def test_what_a_dead_run_left_half_written_is_swept(tmp_path):
    (tmp_path / ".holder").write_text("1")
    half = temporary_name(tmp_path / "f")
    half.write_text("half")

    with Workspace(tmp_path).locked():
        assert not half.exists()


@pytest.mark.parametrize("links", [True, False])
def test_publishing_switches_the_model_and_keeps_earlier_versions(tmp_path, monkeypatch, links):
    def refuse(*_, **__):
        raise OSError("no right to make links")

    if not links:
        monkeypatch.setattr(Path, "symlink_to", refuse)
    versions = Versions(tmp_path, "m")
    for text in ("first", "second"):
        with versions.draft() as draft:
            (draft / "model.json").write_text(text)
            part = Part(files={"model.json": File.at(draft / "model.json")})
            Manifest("model", text, {}, {}, [part]).write(draft / "manifest.json")
            versions.publish(versions.add(draft))

    assert (find_model(tmp_path / "models/m") / "model.json").read_text() == "second"
    assert (find_model(tmp_path / "models/m@1") / "model.json").read_text() == "first"
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["m"]
    with pytest.raises(TextmillError, match="no such version"):
        find_model(tmp_path / "models/m@3")
