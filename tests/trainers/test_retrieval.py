"""Search: its measures against trec_eval and their definitions, and its models end to end."""

import json
import math
import random
import shutil

import numpy as np
import pytest
import pytrec_eval
from firms import firm_recipe
from hypothesis import given, settings
from hypothesis import strategies as st
from searching import documents, search_recipe, write_records

from checkpoints import save_embedder
from helpers import awkward_text, build, rows
from textmill.flows import refresh
from textmill.flows.cli.main import app
from textmill.trainers import load
from textmill.trainers.retrieval import distillation
from textmill.trainers.retrieval.index import best_first
from textmill.trainers.retrieval.passages import _without_quotations
from textmill.trainers.tasks.metrics.rankings import ranking_rows
from textmill.transforms.text.retrieval import passages
from textmill.transforms.text.retrieval.bm25 import Analyser, Bm25

TEXTS = ["bread and butter", "the anchor " * 20, "onion"]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    recipe = search_recipe(folder, ("train", "dev", "test"), steps=60, warmup=5, rate=3e-3)
    recipe["models"]["fast"] = {"method": "static", "init": "search", "steps": 20, "warmup": 2}
    return recipe, build(recipe)


def printed_rows(capsys, *arguments):
    app([*map(str, arguments), "--json"], standalone_mode=False)
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


@pytest.mark.parametrize("seed", range(5))
def test_the_measures_are_those_of_trec_eval(seed):
    draw = random.Random(seed)
    ids = list(map(str, range(130)))
    relevant = {id: draw.randint(1, 3) for id in draw.sample(ids, draw.randint(1, 40))}
    ranking = draw.sample(ids, 100)

    [ours] = ranking_rows([{"relevant": relevant}], [{"ranking": ranking, "combined": []}])

    def theirs(measure, depth=100):
        run = {"q": {id: -float(rank) for rank, id in enumerate(ranking[:depth])}}
        [score] = pytrec_eval.RelevanceEvaluator({"q": relevant}, {measure}).evaluate(run).values()
        return next(iter(score.values()))

    expected = [*map(theirs, ("ndcg_cut.10", "recall.10", "recall.100")), theirs("recip_rank", 10)]
    assert ours == pytest.approx([*expected, 0])


def test_bm25_matches_stems_and_no_stop_words():
    scores = Bm25(["Ships sail, and ships sink.", "the bread", ""], "en").scores(
        ["The SHIP?", "the"]
    )

    rarity = math.log(1 + (3 - 1 + 0.5) / (1 + 0.5))
    saturation = 2 / (2 + 1.5 * (0.25 + 0.75 * 4 / 2))  # an empty document counts as one term long
    assert scores == pytest.approx(np.array([[rarity * saturation, 0, 0], [0, 0, 0]]))


def test_text_without_spaces_is_matched_too():
    assert Bm25(["我喜欢面包", "船在港口"], "zh").scores(["港口"]).argmax() == 1


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(1, 9))
@settings(derandomize=True, deadline=None)
def test_the_best_come_first_and_ties_in_order(scores, count):
    expected = sorted(range(len(scores)), key=lambda index: -scores[index])[:count]

    assert best_first(np.array(scores, float), count).tolist() == expected


@given(awkward_text, st.integers(1, 300))
@settings(derandomize=True, deadline=None, max_examples=50)
def test_passages_have_all_of_a_text_and_each_has_a_query(pieces, repeats):
    text = "".join(pieces) * repeats
    analyser, rng = Analyser("en"), np.random.default_rng(0)

    cut = list(passages.passages_of(text))

    kept = "".join([*(each.title for each in cut[:1]), *(each.body for each in cut)])
    assert "".join(kept.split()) == "".join(text.split())
    for passage in cut:
        assert passages.made_up_queries(passage, analyser, passages.rarities([text], analyser), rng)


def test_no_query_is_made_from_a_held_out_one_that_a_passage_quotes():
    passage = "How do I pay?\n\nYou pay by card."
    made_up = ["How do I pay?", "do I", "You pay by card.", "card how", "card pay"]

    assert _without_quotations(passage, made_up, {"how do i pay"}) == made_up[2::2]
    assert _without_quotations(passage, made_up, {"who are you"}) == made_up


def test_the_model_beats_its_start_and_says_so(searched):
    recipe, result = searched

    scores = result.metrics["faq-search"]

    assert scores["baseline"]["name"] == "faq-start" and scores["baseline"]["low"] > 0
    assert scores["baseline"]["others"]["mrr_10"]["low"] > 0
    assert scores["trivial"]["test"]["ndcg_10"] > 0.5
    assert result.metrics["search"]["held_out_gain"]["unit"] == "dev queries"
    card = (result.models["faq-search"] / "README.md").read_text()
    assert "Better than faq-start" in card and "whole text of the task's documents" in card
    assert not build(recipe).built


def test_titles_are_queries_and_held_out_queries_are_not_learned(searched):
    recipe, result = searched
    queries = {split: set() for split in ("train", "dev", "test")}
    for row in rows(recipe, "labels"):
        queries[row["split"]].add(row["text"])

    pairs = {(row["query"], row["passage"]) for row in rows(recipe, "search_pairs")}

    assert all(
        (each["title"], f"{each['title']}\n\n{each['text']}") in pairs for each in documents(9)
    )
    learned = [row for row in rows(recipe, "labels") if row["split"] == "train"]
    count = sum(row["text"] not in queries["dev"] | queries["test"] for row in learned)
    assert f"from {count} judged queries" in " ".join(result.metrics["search"]["notes"])


@pytest.mark.parametrize("name", ["search", "fast"])
def test_sentence_transformers_gives_our_vectors(searched, name):
    from sentence_transformers import SentenceTransformer

    folder = searched[1].models[name]

    theirs = SentenceTransformer(str(folder), device="cpu", local_files_only=True)

    ours = load(folder)
    assert ours.embed(TEXTS) == pytest.approx(theirs.encode(TEXTS), abs=1e-5)
    assert ours.search_vectors(TEXTS, "query") == pytest.approx(
        theirs.encode_query(TEXTS), abs=1e-5
    )


@pytest.mark.parametrize("name", ["search", "fast", "faq-search"])
def test_the_command_finds_a_document_by_its_words(searched, capsys, name):
    [wanted] = documents(1)
    model = f"{searched[0]['workspace']}/models/{name}"

    found = printed_rows(capsys, "search", model, wanted["text"], "-n", 3, "--bm25")

    assert len(found) == 3 and wanted["text"] in found[0]["text"]


def test_a_tasks_model_ranks_by_the_cosine(searched, capsys):
    models = searched[1].models
    records = list(documents(150))
    embedder = load(models["search"])
    vectors = embedder.embed([f"{each['title']}\n\n{each['text']}" for each in records], "document")

    [row] = printed_rows(capsys, "predict", models["faq-search"], "onion bread")

    order = np.argsort(-vectors @ embedder.embed("onion bread", "query"))[:10]
    assert [each["id"] for each in row["documents"]] == [records[index]["_id"] for index in order]


def test_a_training_that_does_harm_publishes_no_worse_a_model(searched, tmp_path, monkeypatch):
    divergence = distillation._divergence
    monkeypatch.setattr(distillation, "_divergence", lambda ours, theirs: divergence(ours, -theirs))
    start = shutil.copytree(searched[1].models["search"], tmp_path / "good")
    recipe = search_recipe(tmp_path, ["dev"], init=str(start), steps=20, warmup=1, rate=0.03)

    result = build(recipe, stage="search")

    assert "its weights are those of its start" in result.metrics["search"]["notes"][-1]
    assert load(result.models["search"]).embed(TEXTS) == pytest.approx(load(start).embed(TEXTS))


@pytest.mark.slow
def test_a_refresh_continues_and_a_rollback_and_a_cleaning_keep_whole_models(tmp_path):
    recipe = search_recipe(tmp_path, steps=30, warmup=3, rate=3e-3, dimensions=[8])
    recipe["models"]["fast"] = {"method": "static", "init": "search", "steps": 5}
    sources = [recipe["tasks"]["faq"]["corpus"]]
    recipe["corpus"] = {"sources": sources, "text_field": ["title", "text"], "validation": 0.2}
    first = load(build(recipe).models["search"]).embed(TEXTS)
    sources.append(write_records(tmp_path / "more.jsonl", documents(60, seed=1)))

    result = refresh(recipe, local=True)

    assert not result.refused and {"search", "fast", "faq-search"} <= set(result.built)
    assert result.metrics["search"]["refresh"]["measure"] == "search error"
    model = f"{recipe['workspace']}/models/search"
    app(["rollback", model], standalone_mode=False)
    app(["clean", recipe["workspace"]], standalone_mode=False)
    assert load(model).embed(TEXTS) == pytest.approx(first)


@pytest.mark.slow
def test_a_refresh_starts_anew_once_learned_queries_are_held_out(tmp_path):
    recipe = search_recipe(tmp_path, ("train", "test"), steps=3)
    build(recipe)
    task = recipe["tasks"]["faq"]
    task["train"], task["test"] = task["test"], task["train"]

    result = refresh(recipe, local=True)

    lineage = json.loads((result.models["search"] / "lineage.json").read_text())
    assert "search" in result.built and lineage["parent"] is None


@pytest.mark.slow
@pytest.mark.parametrize("as_answers", [False, True])
def test_an_excluded_document_is_left_out_of_the_task_too(tmp_path, as_answers):
    recipe = search_recipe(tmp_path, ("train", "test"), steps=3)
    if as_answers:
        table = [
            {"id": each["_id"], "question": each["title"], "answer": each["text"]}
            for each in documents(150)
        ]
        path = write_records(tmp_path / "faq.jsonl", table)
        recipe["tasks"]["faq"] = {"kind": "retrieval", "train": path}
        recipe["corpus"] = {"sources": [path], "text_field": "answer"}
    build(recipe)

    build(recipe, "corpus.exclude=[d0-0]")
    app(["clean", recipe["workspace"]], standalone_mode=False)

    [excluded] = documents(1)
    files = [path for path in (tmp_path / "workspace").rglob("*") if path.is_file()]
    assert [path for path in files if excluded["text"].encode() in path.read_bytes()] == []


@pytest.mark.slow
def test_an_encoder_of_ours_becomes_an_embedder_with_the_entities_names_as_queries(tmp_path):
    encoder = {"method": "roberta", "steps": 2, "batch": 6, "length": 32}
    search = {"method": "contrastive", "init": "encoder", "steps": 3}
    recipe = firm_recipe(tmp_path, encoder=encoder, search=search)

    result = build(recipe)

    assert result.metrics["search"]["held_out_gain"]["unit"] == "passages"
    assert np.linalg.norm(load(result.models["search"]).embed(TEXTS), axis=1) == pytest.approx(1)
    # Only the table has the firms' long names.
    named = [row for row in rows(recipe, "search_pairs") if row["query"].endswith(" Ltd")]
    assert named and all(row["query"].removesuffix(" Ltd") in row["passage"] for row in named)


@pytest.mark.slow
def test_the_pooling_and_the_dot_product_of_a_checkpoint_are_kept(tmp_path):
    from sentence_transformers import SentenceTransformer

    start = save_embedder(tmp_path / "dot", pooling={"pooling_mode_cls_token": True})
    (start / "config_sentence_transformers.json").write_text('{"similarity_fn_name": "dot"}')

    folder = build(search_recipe(tmp_path, init=str(start), steps=3)).models["search"]

    theirs = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    states = theirs.encode(TEXTS, output_value="token_embeddings")
    assert theirs.similarity_fn_name == "dot" and theirs.max_seq_length == 16
    first_states = np.stack([each[0] for each in states])
    assert load(folder).search_vectors(TEXTS, "query") == pytest.approx(first_states, abs=1e-5)
