"""The report and a model's folder are shared with others, so they hold nothing private."""

import pytest
from labelled import task_of
from streams import lines_of, records, take_in

from helpers import ENCODER, ONE_THREAD, VECTORS, build
from textmill.flows.report.redaction import Redactor

PLANTED = ["unconsented", "halfwritten", "jane.doe", "retracted", "acmecorp", "privatehome"]


@pytest.mark.slow
def test_nothing_that_was_left_out_or_is_local_is_shared(tmp_path, monkeypatch):
    from checkpoints import save_checkpoint

    home = tmp_path / "privatehome and more/acmecorp"
    home.mkdir(parents=True)
    monkeypatch.setenv("CLIENT", "acmecorp")
    monkeypatch.setenv("DATA", str(home))
    kept = [record | {"consent": "yes"} for record in records("first", 100)]
    kept += [
        {"id": "unconsented", "text": "unconsented words", "consent": "no"},
        {"id": "jane.doe@example.com", "text": "retracted words", "consent": "yes"},
    ]
    (home / "acmecorp-tickets.jsonl").write_text(lines_of(kept) + '{"text": "halfwritten\n')
    save_checkpoint("bert", home / "bert")
    corpus = {
        "sources": [{"path": "${DATA}/${CLIENT}-tickets.jsonl", "where": {"consent": "yes"}}],
        "exclude": ["jane.doe@example.com", "jane.doe@example.org"],
        "on_error": "skip",
    }
    recipe = {
        "workspace": "${DATA}/${CLIENT}",
        "corpus": corpus,
        "models": {"vectors": VECTORS, "encoder": ENCODER | {"init": "${DATA}/bert"}},
        "tasks": {"topics": task_of(home, "classify", 20, init="encoder", epochs=1)},
        **ONE_THREAD,
    }

    result = build(recipe)

    shared = [
        result.report,
        *(path for model in result.models.values() for path in model.iterdir()),
    ]
    leaks = [
        (path.name, word)
        for path in shared
        for word in PLANTED
        if word.encode() in path.read_bytes()
    ]
    assert leaks == []
    assert "${CLIENT}-tickets.jsonl:101" in result.report.read_text()
    assert take_in(recipe).built == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/a b/data/inbox/x.csv, line 3: bad", "inbox/x.csv, line 3: bad"),
        ("/srv/exports/2025/*.jsonl", "2025/*.jsonl"),
        ("s3://acme/text/a.gz?endpoint_override=host:9000 is empty", "text/a.gz is empty"),
        ("/srv/exports/2025/eu-sales.jsonl", "2025/${REGION}-sales.jsonl"),
        ("an earlier /opt/old/model and/or not", "an earlier model and/or not"),
        ("google-bert/bert-base-cased", "google-bert/bert-base-cased"),
    ],
)
def test_a_path_is_cut_to_the_last_name_that_the_recipe_gives(text, expected):
    paths = ["/home/a b/data/inbox", "/srv/exports/2025/*.jsonl", "s3://acme/text?region=x"]

    assert Redactor(paths, {"REGION": "eu"}).text(text) == expected
