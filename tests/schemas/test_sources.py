import glob
import shutil
from pathlib import Path

import pytest

from helpers import build, rows, write_jsonl
from textmill.schemas.sources.listing import files_at


def write_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("Some text.")


def listed_names(folder, pattern):
    return [str(path.relative_to(folder)) for path in files_at(str(folder / pattern), [], "corpus")]


@pytest.mark.parametrize(
    "pattern", ["**/*.txt", "*/*.txt", "a/**/c/?.txt", "**/**/[12].txt", "*/.h/*", "**/b/*.*"]
)
def test_a_glob_matches_what_pythons_does(tmp_path, pattern):
    write_files(tmp_path, "1.txt", "a/2.txt", "a/.3.txt", "a/.h/4.txt", "a/b/5.md", "a/b/c/6.txt")

    expected = glob.glob(pattern, root_dir=tmp_path, recursive=True)  # noqa: PTH207

    assert listed_names(tmp_path, pattern) == sorted(set(expected))


@pytest.mark.parametrize("pattern", ["**/*.txt", "."])
def test_each_file_is_listed_once_wherever_links_lead(tmp_path, pattern):
    write_files(tmp_path, "in/real/1.txt", "out/2.txt")
    links = {
        "loop": ".",
        "real/up": "..",
        "latest": "real",
        "far": "../out",
        "real/far": "../../out",
    }
    for name, target in links.items():
        Path(tmp_path, "in", name).symlink_to(target)

    assert listed_names(tmp_path / "in", pattern) == ["far/2.txt", "real/1.txt"]


@pytest.fixture(scope="module")
def workspace_with_a_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    source = write_jsonl(folder / "a.jsonl", ["Some text."])
    build({"workspace": str(folder), "corpus": {"sources": [str(source)]}}, stage="documents")
    return folder


@pytest.mark.parametrize("kept", ["workspace.json", "ledger.json", ".textmill"])
def test_of_another_workspace_only_the_users_files_are_read(
    workspace_with_a_source, tmp_path, kept
):
    shared = shutil.copytree(workspace_with_a_source, tmp_path / "texts/shared")
    (shared / ".textmill").touch()
    for sign in {"workspace.json", "ledger.json", "logs/textmill.log", ".textmill"} - {kept}:
        (shared / sign).unlink()
    users = ["data/documents/b.txt", "data/c.txt", "logs/app.log"]
    write_files(shared, *users, "models/m/vectors.txt")

    assert listed_names(tmp_path, "texts") == sorted(
        f"texts/shared/{n}" for n in ["a.jsonl", *users]
    )
    assert listed_names(shared, "data") == ["data/c.txt", "data/documents/b.txt"]


def test_files_that_only_have_a_workspaces_names_are_read(tmp_path):
    write_files(tmp_path, "texts/models/a.txt")
    write_jsonl(tmp_path / "texts/ledger.json", ["The accounts."])
    recipe = {"workspace": str(tmp_path / "w"), "corpus": {"sources": [str(tmp_path / "texts")]}}
    build(recipe, stage="documents")

    assert {row["text"] for row in rows(recipe, "documents")} == {"Some text.", "The accounts."}


@pytest.mark.slow
def test_another_workspace_in_a_bucket_is_skipped(s3, tmp_path):
    write_files(tmp_path, "a.txt")
    written = [".textmill", "models/m/vectors.txt", "data/words/receipts/0.json", "report.html"]
    for name in ["a.txt", "data/b.txt", *written]:
        (s3 / f"texts/w/{name}").upload(tmp_path / "a.txt")

    for pattern in ("texts", "texts/**/*.txt"):
        assert [f.name for f in files_at(str(s3 / pattern), [], "corpus")] == ["a.txt", "b.txt"]
