import json
import subprocess
from pathlib import Path

import pytest
import yaml
from streams import deliver, files_in, ids_in, records, stream_recipe, take_in

from helpers import ENCODER, TEXTMILL, VECTORS, build, manifest, rows, sentences
from textmill.flows.upkeep import clean
from textmill.schemas import TextmillError
from textmill.schemas.workspace import Workspace
from textmill.transforms import documents

SECRET = {"id": "secret", "text": "bread zqxjkv " * 6}


def holding(recipe, word):
    """Model's own files aside, which are listed and not changed."""
    found = (p for p in files_in(recipe) if word.encode() in p.read_bytes())
    names = (path.relative_to(recipe["workspace"]) for path in found)
    return [name for name in names if name.parts[0] != "versions"]


@pytest.mark.parametrize("bring", [build, take_in])
@pytest.mark.parametrize("large", [1000, 10**9], ids=["a large file", "a small file"])
def test_excluded_text_is_purged_and_its_learners_are_listed(tmp_path, monkeypatch, bring, large):
    monkeypatch.setattr(documents, "LARGE_BYTES", large)
    recipe = stream_recipe(tmp_path, vectors=VECTORS, encoder=ENCODER)
    recipe["corpus"]["validation"], recipe["refresh"] = 0, {"tolerance": 9}
    deliver(recipe, "first.jsonl", [*records("first", 200), SECRET])
    bring(recipe)
    assert holding(recipe, "zqxjkv")
    recipe["corpus"]["exclude"] = ["secret", "misspelled"]

    bring(recipe)
    cleaned = clean(Workspace(recipe["workspace"]), print)

    assert holding(recipe, "zqxjkv") == []
    assert not [path for path in files_in(recipe) if path.suffix == ".lz4"]
    versions = [1, 2] if bring is take_in else [1]
    assert cleaned.learned == {f"{m}@{n}": ["secret"] for m in recipe["models"] for n in versions}
    assert [(r["id"], r["reason"]) for r in rows(recipe, "dropped")] == [("secret", "excluded")]
    assert "such as 'misspelled'" in manifest(recipe, "documents").notes[0]
    assert bring(recipe).built == []

    deliver(recipe, "again.jsonl", [SECRET, *records("again", 3)])
    bring(recipe, stage="chunks")
    assert holding(recipe, "zqxjkv") == []


def test_only_the_partition_with_an_excluded_id_is_read_again_and_it_can_come_back(
    tmp_path, capsys
):
    take_in(recipe := stream_recipe(tmp_path), stage="documents")
    path = deliver(recipe, "new.jsonl", [{"text": "no id"}, SECRET])
    take_in(recipe, stage="documents")
    old = manifest(recipe, "documents").parts[0].files["documents"]
    (tmp_path / "ids.txt").write_text(f"secret\r\n\n{path}:1\n")

    take_in(recipe, f"corpus.exclude_files={tmp_path / 'ids.txt'}", stage="documents")

    assert len(ids_in(recipe)) == 200
    assert manifest(recipe, "documents").parts[0].files["documents"] == old
    take_in(recipe, stage="documents")
    assert len(ids_in(recipe)) == 202
    assert "2 ids no longer excluded" in capsys.readouterr().out
    with pytest.raises(TextmillError, match=r"is a file.*exclude_files"):
        take_in(recipe, f"corpus.exclude={tmp_path / 'ids.txt'}")


def test_no_word_of_excluded_text_is_left_by_a_model_that_is_not_refreshed(tmp_path):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    recipe["corpus"]["validation"], recipe["words"] = 0, {"min_count": 50}
    text = "\n".join(sentences(200)).replace("bread", "zqxjkv")
    deliver(recipe, "more.jsonl", [SECRET | {"text": text}])
    take_in(recipe)
    assert Path("report.html") in holding(recipe, "zqxjkv")
    recipe["corpus"]["exclude"], workspace = ["secret", "typo"], Workspace(recipe["workspace"])

    take_in(recipe | {"models": {}}, stage="chunks")

    remarks = clean(workspace, print).remarks
    assert ("'typo'" in remarks[0], "clean RECIPE" in remarks[1]) == (True, True)
    assert len(clean(workspace, print, has_just_run=True).remarks) == 1
    assert holding(recipe, "zqxjkv") == []


def test_cleaning_keeps_all_that_the_next_run_needs(tmp_path):
    build(recipe := stream_recipe(tmp_path, vectors=VECTORS), "words.min_count=300")
    build(recipe)
    (mine := Path(recipe["workspace"], "data/mine.txt")).write_text("mine")
    old = manifest(recipe, "chunks").parts[0].files

    freed = clean(Workspace(recipe["workspace"]), print).freed

    assert freed.files > 10
    assert len([*Path(recipe["workspace"]).glob("data/cooccurrence/*/manifest.json")]) == 1
    assert mine.exists()
    assert clean(Workspace(recipe["workspace"]), print).freed == (0, 0)
    assert build(recipe).built == []
    deliver(recipe, "new.jsonl", records("new", 5))
    build(recipe)
    assert manifest(recipe, "chunks").parts[0].files == old


def test_the_commands(tmp_path):
    def textmill(*arguments):
        done = subprocess.run([TEXTMILL, *arguments], capture_output=True, text=True, cwd=tmp_path)
        return done.stdout + done.stderr

    build(recipe := stream_recipe(tmp_path, vectors=VECTORS) | {"refresh": {"tolerance": 1}})
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    deliver(recipe, "new.jsonl", records("new", 30))
    (tmp_path / "inbox/<b>.pdf").write_text("%PDF-")
    assert json.loads(textmill("status", "workspace", "--json"))["backlog"]["files"] == 2
    assert "would run: sources changed" in textmill("refresh", "r.yaml", "--dry-run")

    assert "Version 2 went on from 1" in textmill("refresh", "r.yaml", "--local")
    idle = textmill("refresh", "r.yaml")
    assert "No source has anything new." in idle
    assert "Prefect" not in idle
    assert (
        textmill("rollback", "workspace/models/vectors")
        == "Version 1 is published, in place of 2.\n"
    )
    assert "is no model" in textmill("rollback", "workspace/models/vector")
    status = textmill("status", "workspace")
    report = (tmp_path / "workspace/report.html").read_text()
    for shown in (status, report):
        assert all(words in shown for words in ("Set aside:", " documents, ", "went on from"))
    assert "&lt;b&gt;.pdf" in report
    cleaned = textmill("clean", "r.yaml", "corpus.exclude=[new-3, first-7]")
    assert cleaned.split()[-5:] == ["vectors@1", "first-7", "vectors@2", "first-7,", "new-3"]
