import gzip
import json
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from document_files import column, pdf_of, zip_of
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import AWKWARD, build, manifest, rows, sentences, write_jsonl
from textmill.schemas import TextmillError
from textmill.schemas.arrow.tables import Split
from textmill.trainers import load
from textmill.transforms.corpus import documents, parsing
from textmill.transforms.engine import pool
from textmill.transforms.text.cleaning.normalization import normalised
from textmill.transforms.text.cleaning.selection import choose_splits
from textmill.transforms.text.readers import stream
from textmill.transforms.text.readers.formats import Format
from textmill.transforms.text.readers.prose.plain import PlainText


def test_nothing_is_lost_between_partitions(corpus_of, monkeypatch):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 1000)
    texts = list(sentences(50))
    build(recipe := corpus_of(texts), stage="documents")

    assert len(manifest(recipe, "documents").parts) > 5
    assert [row["text"] for row in rows(recipe, "documents")] == texts


def test_shares_are_met_and_independent_of_each_other():
    hashes = np.random.default_rng(0).integers(2**64, size=(100_000, 2), dtype=np.uint64)
    sizes = np.ones(len(hashes))
    listed = np.zeros(len(hashes), np.uint8)

    chosen, other = (choose_splits(hashes, sizes, listed, share, 0.2) for share in (0.1, 0.3))

    assert np.bincount(chosen) / len(chosen) == pytest.approx([0.7, 0.1, 0.2], abs=0.005)
    assert ((chosen == Split.TEST) == (other == Split.TEST)).all()


def test_a_file_of_blank_lines_is_refused_alone_and_noted_among_others(corpus_of, tmp_path):
    recipe = corpus_of(["text"])
    blank = tmp_path / "blank.txt"
    blank.write_text("\n \n")
    with pytest.raises(TextmillError, match=r"blank\.txt has no text"):
        build(recipe, f"corpus.sources=[{blank}]", stage="documents")

    recipe["corpus"]["sources"].append(str(blank))
    build(recipe, stage="documents")
    assert f"{blank} has no text." in manifest(recipe, "documents").notes


def test_holding_everything_out_is_refused(corpus_of):
    with pytest.raises(TextmillError, match="No document is left to train on"):
        build(corpus_of(["text"]), "corpus.validation=0.9999999", stage="documents")


def test_a_file_that_changes_under_the_run_is_not_cached(corpus_of, tmp_path, monkeypatch):
    recipe = corpus_of(["one", "two"])
    reader = parsing.Reader

    def rewritten_meanwhile(*arguments):
        write_jsonl(tmp_path / "texts.jsonl", ["one"])
        return reader(*arguments)

    with monkeypatch.context() as patch, pytest.raises(TextmillError, match="changed while"):
        patch.setattr(parsing, "Reader", rewritten_meanwhile)
        build(recipe, stage="documents")
    build(corpus_of(["one", "two"]), stage="documents")

    assert [row["text"] for row in rows(recipe, "documents")] == ["one", "two"]


@pytest.mark.parametrize(
    ("name", "uses_processes"),
    [
        ("a.jsonl.gz", False),
        pytest.param("a.json", False, marks=pytest.mark.slow),
        ("a.csv", False),
        pytest.param("a.txt", False, marks=pytest.mark.slow),
        pytest.param("a.parquet", False, marks=pytest.mark.slow),
        pytest.param("a.csv", True, marks=pytest.mark.slow),
    ],
)
def test_one_large_file_is_shared_and_reads_the_same(
    corpus_of, tmp_path, monkeypatch, name, uses_processes
):
    texts = list(sentences(600))
    path = tmp_path / name
    records = [{"text": text} for text in texts]
    if name == "a.parquet":
        pa.parquet.write_table(pa.Table.from_pylist(records), path)
    elif name == "a.jsonl.gz":
        path.write_bytes(gzip.compress(write_jsonl(path, texts).read_bytes()))
    else:
        lines = {"a.json": [json.dumps(records, indent=1)], "a.csv": ["text", *texts]}
        path.write_text("\n".join(lines.get(name, texts)))
    build(whole := corpus_of([]), f"corpus.sources={path}", stage="documents")
    monkeypatch.setattr(documents, "LARGE_BYTES", 0)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(pool, "MIN_SECONDS_FOR_PROCESSES", 0 if uses_processes else 100)
    shared = whole | {"workspace": str(tmp_path / "shared")}

    build(shared, f"corpus.sources={path}", "compute.data.workers=2", stage="documents")

    assert len(manifest(shared, "documents").parts) > 2
    assert rows(shared, "documents") == rows(whole, "documents")
    assert [row["text"] for row in rows(shared, "documents")] == texts
    assert manifest(shared, "documents").counters == manifest(whole, "documents").counters
    assert manifest(shared, "documents").notes == manifest(whole, "documents").notes


@pytest.mark.parametrize("large", [0, 10**9])
def test_what_cannot_be_read_stops_the_run_or_is_set_aside(corpus_of, tmp_path, monkeypatch, large):
    monkeypatch.setattr(documents, "LARGE_BYTES", large)
    monkeypatch.setattr(documents, "ENOUGH_FILES", 10**9)
    folder = tmp_path / "mixed"
    folder.mkdir()
    (folder / "a.jsonl").write_text('{"text": "one"}\n{"text": tw\n{"text": "three"}\n')
    (folder / "b.txt.gz").write_bytes(gzip.compress(b"four\nfive\nsi")[:-8])
    (folder / "c.pdf").write_bytes(b"%PDF-1.7")
    (folder / "d.png").write_bytes(b"\x89PNG")
    recipe = corpus_of([])
    recipe["corpus"]["sources"] = [str(folder)]
    with pytest.raises(TextmillError, match=r"(?s)mixed/[abc]\.\S+, line [123]: .*on_error: skip"):
        build(recipe, stage="documents")

    build(recipe, "corpus.on_error=skip", stage="documents")

    assert [row["text"] for row in rows(recipe, "documents")] == ["one", "three", "four", "five"]
    dropped = [(r["id"].rpartition("/")[2], r["reason"]) for r in rows(recipe, "dropped")]
    assert dropped == [
        ("a.jsonl:2", "broken"),
        ("b.txt.gz:3", "broken"),
        ("c.pdf:1", "broken"),
        ("d.png:1", "not_text"),
    ]
    assert rows(recipe, "dropped")[0]["text"] == '{"text": tw'
    assert manifest(recipe, "documents").counters["broken"] == 3


def test_a_document_longer_than_a_partition_becomes_several(corpus_of, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_DOCUMENT_BYTES", 100)
    text = "a few words " * 20 + "日本語" * 50
    build(recipe := corpus_of([text]), stage="documents")

    pieces = [row["text"] for row in rows(recipe, "documents")]
    assert "".join(pieces) == text
    assert max(len(piece.encode()) for piece in pieces) <= 100


@pytest.mark.parametrize("form", ["NFC", "NFKC"])
@settings(max_examples=40)
@given(
    st.lists(st.sampled_from([*AWKWARD, *"\u0301\u0323\u0338<=\u1100\u1161\u11a8\u212bﬁか\u3099"]))
)
def test_normalising_is_unicodes(form, pieces):
    text = "".join(pieces)

    assert normalised(text.encode(), form).decode() == unicodedata.normalize(form, text)


def test_composed_and_decomposed_text_is_one_word_also_in_a_query(corpus_of):
    recipe = corpus_of(["café ﬁn", "cafe\u0301 fin"], models={"v": {"method": "glove", "dim": 2}})
    vectors = load(build(recipe, "corpus.normalize=NFKC").models["v"])

    assert vectors.words == ["café", "fin"]
    assert "cafe\u0301" in vectors


@pytest.mark.parametrize("large_bytes", [0, 1 << 20])
def test_an_archive_loses_only_what_is_broken_or_excluded(
    corpus_of, tmp_path, monkeypatch, large_bytes
):
    monkeypatch.setattr(documents, "LARGE_BYTES", large_bytes)
    monkeypatch.setattr(pool, "MIN_SECONDS_FOR_PROCESSES", 0)
    members = {f"{word}.pdf": pdf_of(column(72, 200, word)) for word in ("Kept", "Secret")}
    (path := tmp_path / "a.zip").write_bytes(zip_of(members | {"cut.pdf": b"%PDF-"}))
    recipe = corpus_of([])
    recipe["corpus"] = {
        "sources": [str(path)],
        "exclude": [f"{path}/Secret.pdf:1"],
        "validation": 0,
    }
    with pytest.raises(TextmillError, match=r"a\.zip, \w+ 3: cut\.pdf, line 1: it is damaged"):
        build(recipe, stage="documents")

    build(recipe, "corpus.on_error=skip", "compute.data.workers=2", stage="documents")

    assert [row["text"] for row in rows(recipe, "documents")] == ["Kept"]
    assert [row["reason"] for row in rows(recipe, "dropped")] == ["excluded", "broken"]


@pytest.mark.parametrize("unit", ["line", "paragraph", "file"])
def test_texts_that_are_stored_in_bulk_give_the_same_partitions(
    corpus_of, tmp_path, monkeypatch, unit
):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 1000)
    draw = random.Random(0)
    pieces = [*AWKWARD, "\n", "\n\n", "\n \n"]
    for number in range(4):
        (tmp_path / f"{number}.txt").write_text("".join(draw.choices(pieces, k=number * 400)))
    overrides = [f"corpus.sources={tmp_path}/*.txt", f"corpus.documents={unit}"]
    build(in_bulk := corpus_of([]), *overrides, stage="documents")
    monkeypatch.setattr(PlainText, "bare_texts", Format.bare_texts)
    one_by_one = in_bulk | {"workspace": str(tmp_path / "one by one")}

    build(one_by_one, *overrides, stage="documents")

    def partitions(recipe):
        parts = manifest(recipe, "documents").parts
        return [(part.counters, part.notes, part.files["documents"].checksum) for part in parts]

    assert len(partitions(in_bulk)) > 1
    assert partitions(in_bulk) == partitions(one_by_one)
