"""How the blocks of a large file get from the step that cuts it to those that parse it."""

import gzip

import pytest

from helpers import build, rows, sentences
from textmill.schemas import TextmillError
from textmill.transforms.corpus import documents, parsing
from textmill.transforms.text.readers import stream

TEXTS = [f"{text} café" for text in sentences(600)]
LINES = "".join(f"{text}\n" for text in TEXTS).encode()


@pytest.fixture
def read(corpus_of, monkeypatch):
    """Reads a file in several blocks. Returns its texts, and whether each block was copied."""
    monkeypatch.setattr(documents, "LARGE_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 20_000)
    recipe = corpus_of([])

    def read_file(path, before_parsing=lambda: None):
        are_copies = []
        load_block = parsing.load_block

        def watched(part):
            before_parsing()
            are_copies.append("block" in part.files)
            return load_block(part)

        with monkeypatch.context() as patch:
            patch.setattr(parsing, "load_block", watched)
            build(recipe, f"corpus.sources={path}", "compute.data.workers=1", stage="documents")
        return [row["text"] for row in rows(recipe, "documents")], are_copies

    return read_file


@pytest.mark.parametrize(
    ("name", "content", "is_copied"),
    [
        ("a.txt", LINES, False),
        ("a.csv", b"text\n" + LINES, False),
        ("a.txt", b"\xef\xbb\xbf" + LINES, True),
        ("a.txt", LINES.replace(b"\n", b"\r\n"), True),
        ("a.txt", LINES.replace(b"\n", b"\r"), True),
        ("a.txt", LINES.decode().encode("utf-16"), True),
        ("a.txt.gz", gzip.compress(LINES), True),
    ],
    ids=["plain", "header", "bom", "crlf", "cr", "utf-16", "gzip"],
)
def test_a_block_is_copied_only_if_the_file_lacks_its_bytes(
    read, tmp_path, name, content, is_copied
):
    (path := tmp_path / name).write_bytes(content)

    texts, are_copies = read(path)

    assert texts == TEXTS
    assert len(are_copies) > 2
    assert set(are_copies) == {is_copied}


@pytest.mark.parametrize(
    "changed", [LINES.replace(b"caf", b"cuf"), LINES[:100], None], ids=range(3)
)
def test_a_file_that_changes_after_it_was_cut_is_refused_and_then_read_anew(
    read, tmp_path, changed
):
    (path := tmp_path / "a.txt").write_bytes(LINES)

    def change():
        path.write_bytes(changed) if changed else path.unlink(missing_ok=True)

    with pytest.raises(TextmillError, match=r"a\.txt changed while it was read"):
        read(path, change)

    path.write_bytes(LINES.upper())
    assert read(path)[0] == LINES.upper().decode().splitlines()
