import os
import sys
from pathlib import Path

import pytest

from textmill.schemas import Corpus, TextmillError
from textmill.schemas.sources.listing import list_files
from textmill.schemas.workspace.ledger import Ledger


def batches(files):
    return [(Path(file.path).name, file.batch) for file in files]


def test_new_and_edited_files_form_the_next_batch(tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name)
    corpus = Corpus(sources=[tmp_path])
    first, _ = Ledger(0, {}).scan(corpus)
    first.write(tmp_path / ".ledger")

    before = (tmp_path / "a").stat()
    (tmp_path / "a").write_text("z")  # the same size, and then the same time
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    (tmp_path / "b").touch()
    (tmp_path / "c").unlink()
    (tmp_path / "d").write_text("d")
    second, files = Ledger.read(tmp_path / ".ledger").scan(corpus)

    assert batches(files) == [("b", 1), ("a", 2), ("d", 2)]
    assert second.scan(corpus)[0] == second


def test_folders_and_globs_give_each_visible_file_once(tmp_path):
    root = tmp_path / "odd [name]"
    for name in ("a.txt", "deep/b.txt", ".hidden", ".git/c", "workspace/report.html"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    (root / "deep" / "loop").symlink_to(root)

    files = list_files(Corpus(sources=[root, root / "*.txt"]), skip=[root / "workspace"])

    assert sorted(files) == [root / "a.txt", root / "deep/b.txt"]


def test_a_source_overrides_only_the_reading_keys_that_it_sets(tmp_path):
    (tmp_path / "a").write_text("text")
    corpus = Corpus(sources=[{"path": str(tmp_path), "encoding": "cp1252"}], documents="line")

    [(_, reading, _)] = list_files(corpus).values()

    assert (reading.encoding, reading.documents) == ("cp1252", "line")


@pytest.mark.parametrize(
    ("name", "message"),
    [("no.txt", "no such file"), ("*.gz", "no such file"), ("bare", "no files"), ("0", "is empty")],
)
def test_a_missing_or_empty_source_is_named(tmp_path, name, message):
    (tmp_path / "bare").mkdir()
    (tmp_path / "0").touch()
    with pytest.raises(TextmillError, match=message) as raised:
        list_files(Corpus(sources=[tmp_path / name]))
    assert str(tmp_path / name) in str(raised.value)


def test_a_file_that_is_listed_again_keeps_its_reading_keys(tmp_path):
    (tmp_path / "dev").write_text("text")
    source = {"path": str(tmp_path), "text_field": "body"}

    [(split, reading, _)] = list_files(
        Corpus(sources=[source], validation=tmp_path / "dev")
    ).values()

    assert (split, reading.text_field) == ("validation", ["body"])
    with pytest.raises(TextmillError, match="listed twice with different text_field"):
        list_files(Corpus(sources=[source, source | {"text_field": "title"}]))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may not allow these files")
@pytest.mark.parametrize(("name", "message"), [("pipe", "is a pipe"), ("caf\udce9", "not UTF-8")])
def test_what_cannot_be_a_source_is_named(tmp_path, name, message):
    create = os.mkfifo if name == "pipe" else Path.touch
    create(tmp_path / name)
    with pytest.raises(TextmillError, match=message):
        list_files(Corpus(sources=[tmp_path]))
