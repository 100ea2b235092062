"""`textmill apply`, a recipe's `outputs`, and the export of a workspace's data."""

import json
from pathlib import Path

import numpy as np
import pytest
from commands import call
from document_files import column, pdf_of, zip_of
from firms import FIRMS, firm_recipe
from hypothesis import given
from hypothesis import strategies as st
from labelled import task_of, tune
from pyarrow import parquet
from searching import write_records

from checkpoints import save_checkpoint, save_embedder
from helpers import ONE_THREAD, awkward_text, build, rows, sentences
from textmill.flows import refresh
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.applying import opening
from textmill.trainers.applying.passages import fitting_spans
from textmill.transforms.corpus import outputs

TEXTS = [*sentences(40, seed=3), "\n\n".join(sentences(30, seed=4))]
RECORDS = [{"id": f"d{number}", "text": text} for number, text in enumerate(TEXTS)]
TEXT_OF = {record["id"]: record["text"] for record in RECORDS}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(outputs, "BLOCK_BYTES", 500)


@pytest.fixture
def applied(monkeypatch):
    """The texts that have been given to a model."""
    texts, results_for = [], opening.results_for
    monkeypatch.setattr(opening, "results_for", lambda *a: texts.extend(a[-1]) or results_for(*a))
    return texts


def apply(model, folder, *arguments, records=RECORDS):
    source = write_records(folder / "new.jsonl", records)
    call("apply", model, source, "-o", folder / "out.parquet", "--force", *arguments)
    return read(folder / "out.parquet")


def read(path):
    return parquet.read_table(path).to_pylist()


def assert_all_text_is_covered(table):
    for id, text in TEXT_OF.items():
        own = [row for row in table if row["id"] == id]
        assert [text[row["char_start"] : row["char_end"]] for row in own] == [
            r["text"] for r in own
        ]
        assert "".join("".join(row["text"] for row in own).split()) == "".join(text.split())


@given(awkward_text.map("".join), st.integers(1, 30))
def test_passages_fit_and_leave_out_only_white_space(text, limit):
    passages = [text[a:b] for a, b in fitting_spans(text, lambda each: len(each) / limit)]

    assert "".join("".join(passages).split()) == "".join(text.split())
    assert not text.strip() or max(map(len, passages)) <= limit


def test_passages_end_with_sentences_where_they_can():
    text = "One two three four. " * 100

    spans = fitting_spans(text, lambda each: len(each) / 200)

    assert {text[end - 1] for _, end in spans} == {"."} and len(spans) <= 13


@pytest.mark.parametrize("kind", ["encoder", "embedder"])
def test_embeddings_are_those_of_the_python_call(built, tmp_path, kind):
    is_ours = kind == "encoder"
    model = built[1].models["encoder"] if is_ours else save_embedder(tmp_path / "st", "Normalize")

    table = apply(model, tmp_path, "compute.data.workers=2")

    assert_all_text_is_covered(table)
    opened, passages = load(model), [row["text"] for row in table]
    assert len(table) > len(TEXTS) and max(map(opened.fullness, passages)) <= 1
    np.testing.assert_allclose(
        [row["embedding"] for row in table], opened.embed(passages), atol=1e-5
    )
    assert {row["model"] for row in table} == {"encoder@1" if is_ours else "st"}
    assert apply(model, tmp_path, "compute.data.workers=1") == table
    assert not list(tmp_path.glob(".*"))


def test_a_run_that_was_stopped_goes_on(built, tmp_path, monkeypatch, applied):
    model, results_for = built[1].models["encoder"], opening.results_for

    def stopping(*arguments):
        if len(applied) > 20:
            raise KeyboardInterrupt
        return results_for(*arguments)

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, AssertionError)):
        patch.setattr(opening, "results_for", stopping)
        apply(model, tmp_path, "compute.data.workers=1")
    assert not (tmp_path / "out.parquet").exists()

    table = apply(model, tmp_path)

    assert sorted(applied) == sorted(TEXTS)
    assert table == apply(model, tmp_path)


def test_perplexities_and_mentions_are_those_of_the_python_calls(tmp_path):
    recipe = firm_recipe(
        tmp_path, counts={"method": "ngram"}, linked={"method": "wklm", "steps": 0}
    )
    records = [
        {"id": "a", "text": f"Then {FIRMS[0]} and {FIRMS[1]} grew."},
        {"id": "b", "text": "no"},
    ]
    models = build(recipe).models

    scores = apply(models["counts"], tmp_path, records=records)
    found = apply(models["linked"], tmp_path, "--results", "mentions", records=records)

    expected = load(models["counts"]).score([record["text"] for record in records])
    assert [row["perplexity"] for row in scores] == [score.perplexity for score in expected]
    links = load(models["linked"]).linker.link(records[0]["text"])
    keys = ("char_start", "char_end", "entity", "confidence")
    assert [tuple(map(row.get, keys)) for row in found] == [
        tuple(getattr(link, key) for key in keys) for link in links
    ]
    assert [(row["id"], row["entity"]) for row in found] == [("a", "F0"), ("a", "F1")]
    with pytest.raises(TextmillError, match="gives perplexities, and no embeddings"):
        apply(models["counts"], tmp_path, "--results", "embeddings")


@pytest.mark.parametrize("kind", ["classify", "tag", "parse"])
def test_predictions_are_those_of_the_python_call(built, tmp_path, kind):
    task = task_of(tmp_path, kind, 16, epochs=1, hidden=8)
    folder, _ = tune(tmp_path, task, "random" if kind == "parse" else built[1].models["encoder"])

    table, model = apply(folder, tmp_path), load(folder)

    if kind == "tag":
        assert all(TEXT_OF[r["id"]][r["char_start"] : r["char_end"]] == r["text"] for r in table)
        id = min(TEXT_OF, key=lambda id: len(TEXT_OF[id]))
        labels = [span["label"] for span in model.predict(TEXT_OF[id])["spans"]]
        assert table and [row["label"] for row in table if row["id"] == id] == labels
        return
    assert_all_text_is_covered(table)
    for row, expected in zip(table, model.predict([row["text"] for row in table]), strict=True):
        if kind == "parse":
            assert json.loads(row["prediction"]) == json.loads(json.dumps(expected))
        else:
            assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-5)


def test_an_archive_of_documents_becomes_json_lines(built, tmp_path):
    members = {"a.pdf": pdf_of(column(72, 200, "Bread and butter")), "scan.pdf": pdf_of([])}
    (source := tmp_path / "a.zip").write_bytes(zip_of(members))

    printed = call("apply", built[1].models["encoder"], source, "-o", tmp_path / "a.jsonl")

    assert "Dropped: 1 " in printed
    assert "textmill show" not in printed  # It would need the workspace, which is gone.
    [row] = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    assert (row["id"], row["text"]) == (f"{source}/a.pdf:1", "Bread and butter")


@pytest.fixture
def stream(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    write_records(inbox / "a.jsonl", [*RECORDS, {"id": "copy", "text": TEXTS[-1]}])
    return ONE_THREAD | {
        "workspace": str(tmp_path / "workspace"),
        "corpus": {"sources": [str(inbox)], "validation": 0.2},
        "models": {"lm": {"method": "ngram"}},
        "outputs": {"scores": {"model": "lm", "path": str(tmp_path / "scores.parquet")}},
        "tracking": [],
    }


def test_a_refresh_applies_an_unchanged_model_to_new_text_only(built, stream, tmp_path, applied):
    stream["models"] = {}
    stream["outputs"]["scores"]["model"] = str(built[1].models["encoder"])
    expected = {*TEXT_OF, "copy"}
    refresh(stream, local=True)

    for number in range(10):  # Small batches are merged on the way.
        applied.clear()
        records = [{"id": f"n{number}", "text": f"News {number}."}]
        write_records(tmp_path / f"inbox/n{number}.jsonl", records)
        refresh(stream, local=True)
        assert applied == [f"News {number}."]
        expected.add(f"n{number}")
    (tmp_path / "inbox/n3.jsonl").unlink()
    refresh(stream, ["corpus.exclude=[d7]"], local=True)

    assert {row["id"] for row in read(tmp_path / "scores.parquet")} == expected - {"n3", "d7"}
    assert len(applied) < len(TEXTS) / 2


def test_an_output_follows_the_published_version_and_is_written_again_if_lost(stream, applied):
    path = Path(stream["outputs"]["scores"]["path"])
    assert "outputs" in build(stream).built and not build(stream).built
    first = read(path)

    path.unlink()
    build(stream)
    assert read(path) == first and len(applied) == len(TEXTS) + 1

    build(stream, "models.lm.order=2")
    assert ({row["model"] for row in first}, {row["model"] for row in read(path)}) == (
        {"lm@1"},
        {"lm@2"},
    )
    assert len(rows(stream, "outputs")) == len(first)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("outputs.scores.path={}/mine.parquet", "exists. Choose another name"),
        ("outputs.scores.path={}/inbox/x.parquet", "lies among the sources"),
        ("outputs.scores.path={}/x.csv", r"must end in \.parquet or \.jsonl"),
        ("outputs.scores.results=mentions", "gives perplexities, and no mentions"),
        ("models.lm.method=glove", "cannot be applied to documents"),
        ("outputs.scores.model={}/nothing", "is no model"),
    ],
)
def test_a_mistake_is_named_before_any_work(stream, tmp_path, override, message):
    (tmp_path / "mine.parquet").write_text("mine")

    with pytest.raises(TextmillError, match=message):
        build(stream, override.format(tmp_path))

    assert not (tmp_path / "workspace").exists()
    assert (tmp_path / "mine.parquet").read_text() == "mine"


def test_a_checkpoint_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(TextmillError, match="is no encoder"):
        apply(save_checkpoint("qwen", tmp_path / "gpt"), tmp_path)


def test_the_corpus_and_the_shards_are_exported_as_they_are_shown(built, tmp_path):
    recipe, _ = built

    for stage in ("documents", "shards"):
        call("export", recipe["workspace"], "-f", stage, "-o", tmp_path / f"{stage}.parquet")

    documents, shards = (read(tmp_path / f"{stage}.parquet") for stage in ("documents", "shards"))
    assert [(row["id"], row["split"], row["text"]) for row in documents] == [
        (row["id"], row["split"], row["text"]) for row in rows(recipe, "documents")
    ]
    assert [(row["split"], row["input_ids"]) for row in shards] == [
        (row["split"], row["tokens"]) for row in rows(recipe, "shards")
    ]


@pytest.mark.slow
def test_sources_in_a_bucket_are_applied_to_a_local_file(built, s3, tmp_path):
    (s3 / "texts/a.jsonl").upload(write_records(tmp_path / "a.jsonl", RECORDS))

    call("apply", built[1].models["encoder"], f"{s3}/texts", "-o", tmp_path / "out.parquet")

    assert_all_text_is_covered(read(tmp_path / "out.parquet"))
