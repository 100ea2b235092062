import json
from pathlib import Path

import pytest
import yaml
from commands import call, invoke
from streams import deliver, files_in, ids_in, published, records, stream_recipe, take_in

from helpers import ENCODER, VECTORS, build, manifest, rows, sentences, write_jsonl
from textmill.flows import run
from textmill.flows.commands.rollback_clean import clean, roll_back
from textmill.schemas import TextmillError
from textmill.schemas.workspace.versions import Versions
from textmill.schemas.workspace.workspace import Workspace
from textmill.transforms.corpus import documents

SECRET = {"id": "secret", "text": "bread zqxjkv " * 6}


def files_containing(recipe, word):
    matching = (path for path in files_in(recipe) if word.encode() in path.read_bytes())
    return [path.relative_to(recipe["workspace"]) for path in matching]


@pytest.mark.parametrize("update", [build, take_in])
@pytest.mark.parametrize("large", [1000, 10**9], ids=["a large file", "a small file"])
@pytest.mark.slow
def test_excluded_text_is_purged_with_the_versions_that_learned_it(
    tmp_path, monkeypatch, update, large
):
    monkeypatch.setattr(documents, "LARGE_BYTES", large)
    recipe = stream_recipe(tmp_path, vectors=VECTORS, encoder=ENCODER)
    recipe["corpus"]["validation"] = 0
    recipe["refresh"] = {"tolerance": 9}
    deliver(recipe, "first.jsonl", [*records("first", 200), SECRET])
    update(recipe)
    assert files_containing(recipe, "zqxjkv")
    recipe["corpus"]["exclude"] = ["secret", "misspelled"]

    update(recipe)
    cleaned = clean(Workspace(recipe["workspace"]), print)

    assert files_containing(recipe, "zqxjkv") == []
    assert not [path for path in files_in(recipe) if path.suffix == ".lz4"]
    assert cleaned.learned == {f"{name}@1": ["secret"] for name in recipe["models"]}
    assert [published(recipe, name) for name in recipe["models"]] == [2, 2]
    assert [(r["id"], r["reason"]) for r in rows(recipe, "dropped")] == [("secret", "excluded")]
    assert "such as 'misspelled'" in manifest(recipe, "documents").notes[0]
    assert update(recipe).built == []

    deliver(recipe, "again.jsonl", [SECRET, *records("again", 3)])
    update(recipe, stage="chunks")
    assert files_containing(recipe, "zqxjkv") == []


def test_only_the_partition_with_an_excluded_id_is_read_again_and_it_can_come_back(
    tmp_path, capsys
):
    recipe = stream_recipe(tmp_path)
    take_in(recipe, stage="documents")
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


@pytest.mark.slow
def test_no_word_of_excluded_text_is_left_by_a_model_that_is_not_refreshed(tmp_path):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    recipe["corpus"]["validation"] = 0
    recipe["words"] = {"min_count": 50}
    text = "\n".join(sentences(200)).replace("bread", "zqxjkv")
    deliver(recipe, "more.jsonl", [SECRET | {"text": text}])
    take_in(recipe)
    assert Path("report.html") in files_containing(recipe, "zqxjkv")
    recipe["corpus"]["exclude"] = ["secret", "typo"]

    take_in(recipe | {"models": {}}, stage="chunks")

    cleaned = clean(Workspace(recipe["workspace"]), print)
    assert "'typo'" in cleaned.remarks[0]
    assert cleaned.published == ["vectors@1"]
    assert {path.parts[:3] for path in files_containing(recipe, "zqxjkv")} == {
        ("versions", "vectors", "1")
    }


def texts_in(recipe):
    return [row["text"] for row in rows(recipe, "documents")]


@pytest.mark.parametrize("update", [build, take_in])
@pytest.mark.slow
def test_an_exclusion_by_line_follows_its_document(tmp_path, update):
    recipe = stream_recipe(tmp_path)
    texts = ["one", "two", SECRET["text"], "four"]
    path = write_jsonl(tmp_path / "inbox/log.jsonl", texts)
    update(recipe, stage="chunks")
    recipe["corpus"]["exclude"] = [f"{path}:3"]

    write_jsonl(path, ["zero", *texts])
    update(recipe, stage="chunks")
    assert texts_in(recipe)[-4:] == ["zero", "one", "two", "four"]

    path.rename(tmp_path / "inbox/log-1.jsonl")
    write_jsonl(path, ["five", "six", "seven"])
    update(recipe, stage="chunks")
    clean(Workspace(recipe["workspace"]), print)
    assert len(texts_in(recipe)) == 207
    assert files_containing(recipe, "zqxjkv") == []


@pytest.mark.parametrize("named", ["secret", "copy"])
@pytest.mark.parametrize("when", ["from the start", "later", "as its file goes"])
@pytest.mark.slow
def test_an_exclusion_covers_exact_copies(tmp_path, named, when):
    recipe = stream_recipe(tmp_path)
    text = SECRET["text"] * 3
    paths = {
        id: deliver(recipe, f"{id}.jsonl", [{"id": id, "text": text}]) for id in ("secret", "copy")
    }
    if when != "from the start":
        take_in(recipe, stage="chunks")
    if when == "as its file goes":
        paths[named].unlink()

    take_in(recipe, f"corpus.exclude={named}", stage="chunks")
    clean(Workspace(recipe["workspace"]), print)

    assert len(texts_in(recipe)) == 200
    assert files_containing(recipe, "zqxjkv") == []


@pytest.mark.slow
def test_no_command_publishes_a_version_that_learned_from_excluded_text(tmp_path, capsys):
    recipe = stream_recipe(tmp_path, ngram={"method": "ngram"})
    recipe["refresh"] = {"grow": False}
    model = f"{recipe['workspace']}/models/ngram"
    take_in(recipe)
    deliver(recipe, "secret.jsonl", [SECRET])
    take_in(recipe)
    deliver(recipe, "more.jsonl", records("more", 30))
    take_in(recipe)

    take_in(recipe, "corpus.exclude=secret")

    assert "Version 4 continued from 1" in capsys.readouterr().out
    with pytest.raises(TextmillError, match="Version 3 of ngram has learned from excluded text"):
        roll_back(f"{model}@3", print)
    assert roll_back(model, print) == (4, 1)
    assert list(clean(Workspace(recipe["workspace"]), print).learned) == ["ngram@2", "ngram@3"]
    assert Versions(Path(recipe["workspace"]), "ngram").numbers() == [1, 4]


@pytest.mark.slow
def test_the_gates_held_out_examples_do_not_outlive_an_exclusion(tmp_path):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    take_in(recipe)
    held_out = next(row for row in rows(recipe, "documents") if row["split"] == "validation")
    assert any(path.parts[0] == "ids" for path in files_containing(recipe, held_out["text"]))

    take_in(recipe, f"corpus.exclude={held_out['id']}")
    clean(Workspace(recipe["workspace"]), print)

    assert files_containing(recipe, held_out["text"]) == []
    assert published(recipe, "vectors") == 1


@pytest.mark.slow
def test_no_file_of_the_users_is_removed_wherever_it_lies(tmp_path):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    recipe |= {"tracking": ["tensorboard"], "refresh": {"keep": 1, "tolerance": 1}}
    root = Path(recipe["workspace"])
    mine = {}
    for number in range(3):
        deliver(recipe, f"{number}.jsonl", records(f"more{number}", 20))
        take_in(recipe)
        folders = [path for path in root.rglob("*") if path.is_dir() and not path.is_symlink()]
        folders += [root / "data/labels", root / "ids/mine", root / "training/vectors/mine"]
        for folder in (folder for folder in folders if "models" not in folder.parts):
            folder.mkdir(exist_ok=True)
            for name in ("gold.csv", "notes.json", "old.lz4"):
                mine[folder / name] = '{"text": "mine"}'
                (folder / name).write_text(mine[folder / name])
    recipe["corpus"]["sources"] += [str(root / "data/documents/notes.json")]

    take_in(recipe, "corpus.exclude=first-1")
    run(recipe, local=True, rebuild=True)
    freed = clean(Workspace(root), print).freed

    assert freed.files > 10
    assert {path: path.read_text() for path in mine} == mine
    assert not (root / "versions/vectors/2/vectors.txt").exists()


def test_a_log_that_the_user_writes_makes_no_folder_a_workspace(recipe):
    for name in ("logs/textmill.log", "report.html"):
        path = Path(recipe["workspace"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")

    with pytest.raises(TextmillError, match=r"has its own report\.html"):
        build(recipe)


@pytest.mark.slow
def test_cleaning_keeps_all_that_the_next_run_needs(tmp_path):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    build(recipe, "words.min_count=300")
    build(recipe)
    mine = Path(recipe["workspace"], "data/mine.txt")
    mine.write_text("mine")
    old = manifest(recipe, "chunks").parts[0].files

    freed = clean(Workspace(recipe["workspace"]), print).freed

    assert freed.files > 10
    assert len(list(Path(recipe["workspace"]).glob("data/cooccurrence/*/manifest.json"))) == 1
    assert mine.exists()
    assert clean(Workspace(recipe["workspace"]), print).freed == (0, 0)
    assert build(recipe).built == []
    deliver(recipe, "new.jsonl", records("new", 5))
    build(recipe)
    assert manifest(recipe, "chunks").parts[0].files == old


def test_status_refresh_rollback_and_clean_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = stream_recipe(tmp_path, vectors=VECTORS) | {"refresh": {"tolerance": 1}}
    build(recipe)
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    deliver(recipe, "new.jsonl", records("new", 30))
    (tmp_path / "inbox/<b>.pdf").write_text("%PDF-")
    assert json.loads(call("status", "workspace", "--json"))["backlog"]["files"] == 2
    assert "would run: sources changed" in call("refresh", "r.yaml", "--dry-run")

    assert "Version 2 continued from 1" in call("refresh", "r.yaml", "--local")
    idle = call("refresh", "r.yaml")
    assert "No source has anything new." in idle
    assert "Prefect" not in idle
    assert (
        call("rollback", "workspace/models/vectors") == "Version 1 is published, in place of 2.\n"
    )
    with pytest.raises(TextmillError, match="is no model"):
        call("rollback", "workspace/models/vector")
    status = call("status", "workspace")
    report = (tmp_path / "workspace/report.html").read_text()
    for shown in (status, report):
        assert all(words in shown for words in ("Set aside:", " documents, ", "continued from"))
    assert "&lt;b&gt;.pdf" in report
    cleaned = call("clean", "r.yaml", "corpus.exclude=[new-3, first-7]")
    assert "vectors@1 is published, and stays: first-7\n" in cleaned
    assert "vectors@2 is removed: first-7, new-3\n" in cleaned

    invoke("run", "r.yaml", "--local")
    deliver(recipe, "first.jsonl", records("first", 5))
    refused = invoke("run", "r.yaml", "--local")
    assert refused.exit_code == 3
    assert "Refused: vectors: its data has shrunk by over half" in refused.stderr
