import numpy as np
import pytest

from helpers import build, manifest, rows, sentences, write_jsonl
from textmill.schemas import TextmillError
from textmill.schemas.tables import Split
from textmill.transforms import documents
from textmill.transforms.text.selection import choose_splits

LONG = "A sentence that is long enough to count as a document. " * 2


def splits(recipe):
    return [row["split"] for row in rows(recipe, "documents")]


def test_nothing_is_lost_between_partitions(corpus_of, monkeypatch):
    monkeypatch.setattr(documents, "PARTITION_BYTES", 1000)
    texts = list(sentences(50))
    build(recipe := corpus_of(texts), stage="documents")

    assert len(manifest(recipe, "documents").parts) > 5
    assert [row["text"] for row in rows(recipe, "documents")] == texts


def test_dropped_documents_are_counted_and_name_their_twin(corpus_of):
    recipe = corpus_of([LONG, "short", LONG, "short", " "])
    build(recipe, "corpus.dedup=exact", stage="documents")

    found = rows(recipe, "documents")
    assert splits(recipe) == ["train", "train", "duplicate", "train", "empty"]
    assert found[2]["twin"] == found[0]["id"]
    assert manifest(recipe, "documents").counters.items() >= {"duplicate": 1, "empty": 1}.items()


@pytest.mark.parametrize("text", [LONG, "short"])
def test_the_held_out_copy_wins(corpus_of, tmp_path, text):
    recipe, held_out = corpus_of([text, "other"]), write_jsonl(tmp_path / "z.jsonl", [text])
    build(recipe, "corpus.dedup=exact", f"corpus.validation=[{held_out}]", stage="documents")

    assert splits(recipe) == ["duplicate", "train", "validation"]


def test_the_earlier_batch_wins_and_deleting_it_revives_its_twin(corpus_of, tmp_path):
    recipe = corpus_of([LONG])
    recipe["corpus"] |= {"sources": [str(tmp_path / "*.jsonl")], "dedup": "exact"}
    build(recipe, stage="documents")
    write_jsonl(tmp_path / "a-late-copy.jsonl", [LONG])

    build(recipe, stage="documents")
    assert "a-late-copy" in rows(recipe, "documents")[1]["id"]
    assert splits(recipe) == ["train", "duplicate"]

    (tmp_path / "texts.jsonl").unlink()
    build(recipe, stage="documents")
    assert splits(recipe) == ["train"]


def test_shares_are_met_and_independent_of_each_other():
    hashes = np.random.default_rng(0).integers(2**64, size=(100_000, 2), dtype=np.uint64)
    sizes, listed = np.ones(len(hashes)), np.zeros(len(hashes), np.uint8)

    chosen, other = (choose_splits(hashes, sizes, listed, share, 0.2) for share in (0.1, 0.3))

    assert np.bincount(chosen) / len(chosen) == pytest.approx([0.7, 0.1, 0.2], abs=0.005)
    assert ((chosen == Split.TEST) == (other == Split.TEST)).all()


def test_a_file_of_blank_lines_is_refused_alone_and_noted_among_others(corpus_of, tmp_path):
    recipe = corpus_of(["text"])
    (blank := tmp_path / "blank.txt").write_text("\n \n")
    with pytest.raises(TextmillError, match=r"blank\.txt has no text"):
        build(recipe, f"corpus.sources=[{blank}]", stage="documents")

    recipe["corpus"]["sources"].append(str(blank))
    build(recipe, stage="documents")
    assert f"{blank} has no text." in manifest(recipe, "documents").notes


def test_holding_everything_out_is_refused(corpus_of):
    with pytest.raises(TextmillError, match="No document is left to train on"):
        build(corpus_of(["text"]), "corpus.validation=0.9999999", stage="documents")


def test_a_file_that_changes_under_the_run_is_not_cached(corpus_of, tmp_path, monkeypatch):
    recipe, reader = corpus_of(["one", "two"]), documents.Reader

    def rewritten_meanwhile(*arguments):
        write_jsonl(tmp_path / "texts.jsonl", ["one"])
        return reader(*arguments)

    with monkeypatch.context() as patch, pytest.raises(TextmillError, match="changed while"):
        patch.setattr(documents, "Reader", rewritten_meanwhile)
        build(recipe, stage="documents")
    build(corpus_of(["one", "two"]), stage="documents")

    assert [row["text"] for row in rows(recipe, "documents")] == ["one", "two"]
