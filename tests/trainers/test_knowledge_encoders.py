import json
import math
import shutil
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from firms import CITIES, FIRMS, firm_recipe

from helpers import build, history, manifest, tokens_of
from textmill.flows.commands.evaluate import evaluate_model
from textmill.flows.commands.linking import open_linker
from textmill.schemas import TextmillError
from textmill.schemas.arrow.knowledge_tables import NO_ENTITY
from textmill.trainers import load
from textmill.trainers.knowledge.entity_encoder import has_target
from textmill.trainers.knowledge.knowbert import MASK_ENTITY
from textmill.trainers.knowledge.tagger import name_spans
from textmill.trainers.knowledge.wklm import Wklm
from textmill.trainers.neural.examples import LinkedExamples

BRIEF = {"steps": 4, "batch": 8, "length": 40, "log_every": 1}
METHODS = ("ernie-thu", "knowbert", "wklm", "ernie-baidu", "salient-spans", "blink")
ENTITY_ENCODERS = METHODS[:2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("knowledge")
    models = {method: {"method": method, **BRIEF} for method in METHODS}
    models["t5"] = {"method": "salient-spans", "decoder": True, **BRIEF}
    models["kglm"] = {"method": "kglm", "width": 16, "hidden": 16, **BRIEF}
    models["wikipedia2vec"] = {"method": "wikipedia2vec", "dim": 8, "epochs": 1}
    recipe = firm_recipe(folder, graph={"method": "transe", "epochs": 20}, **models)
    return folder, recipe, build(recipe)


@pytest.fixture(scope="module")
def batch_of(trained):
    """Gives a method's examples of up to 200 steps, as one batch."""

    @cache
    def examples_of(method):
        _, recipe, _ = trained
        recipe = recipe | {"models": {method: recipe["models"][method] | {"steps": 200}}}
        build(recipe, stage="masks")
        parts = (manifest(recipe, stage).parts for stage in ("masks", "shards"))
        return LinkedExamples(*parts, "train", tokens_of(recipe).frame)

    return lambda method, steps=200: examples_of(method).batch(range(BRIEF["batch"] * steps))


@pytest.mark.parametrize("name", [*METHODS, "t5", "kglm"])
def test_a_published_model_carries_its_linker(trained, tmp_path, name):
    folder = shutil.copytree(trained[2].models[name], tmp_path / "moved")

    assert [link.entity for link in load(folder).linker.link("Zortex Ltd of Oslo")] == ["F0", "C2"]
    assert open_linker(str(folder)).link("in 1999")[0].kind == "date"


@pytest.mark.parametrize("name", ENTITY_ENCODERS)
def test_raw_text_is_linked_and_only_its_entities_are_read(trained, name):
    model = load(trained[2].models[name])
    texts = ["Zortex is based in Oslo.", "Nothing of note.", ""]

    vectors = model.embed(texts)
    control = model.shuffled().embed(texts)

    assert np.isfinite(vectors).all()
    assert (np.abs(vectors - control).max(axis=1) > 1e-5).tolist() == [True, False, False]
    assert model.embed(texts[1]) == pytest.approx(vectors[1], abs=1e-5)
    assert model.fill("Zortex is in [MASK*2].") != model.shuffled().fill("Zortex is in [MASK*2].")


@pytest.mark.parametrize("name", [*ENTITY_ENCODERS, "wklm"])
def test_a_batch_with_nothing_to_score_gives_every_weight_a_finite_gradient(
    trained, batch_of, name
):
    network = load(trained[2].models[name]).network
    network = Wklm(network.encoder.model_config) if name == "wklm" else network

    losses = network(batch_of(name, steps=1).blank())
    sum(losses.values()).backward()

    assert {loss.item() for loss in losses.values()} == {0}
    assert all(
        weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters()
    )


def test_mentions_have_the_slots_of_their_names_in_both_texts_of_a_pair(trained, batch_of):
    batch = batch_of("ernie-thu")
    tokenizer = load(trained[2].models["ernie-thu"])._tokens
    mentions = batch.layout.mentions
    ids = batch.layout.ids.copy()
    ids[batch.targets.row, batch.targets.slot] = batch.targets.token
    linked = mentions.where(mentions.entity >= 0)

    spelled = [
        tokenizer.spell(ids[row, start:end].tolist()).strip()
        for row, start, end in zip(linked.row, linked.start, linked.end, strict=True)
    ]

    assert spelled == [[*FIRMS, *CITIES][entity] for entity in linked.entity]
    assert batch.layout.segments[linked.row, linked.start].any()


def test_ernie_thu_corrupts_as_the_paper_and_shows_no_entity_under_a_mask(trained, batch_of):
    batch = batch_of("ernie-thu")
    model = load(trained[2].models["ernie-thu"])
    aligned, shown, is_masked = model.network._corrupt(batch)
    is_under_mask = batch.layout.ids[aligned.row, aligned.start] == model._tokens.id("mask")
    is_intact = ~has_target(aligned, batch)

    assert is_under_mask.any()
    assert is_masked[is_under_mask].all()
    assert is_masked[is_intact].mean() == pytest.approx(0.15, abs=0.03)
    assert (shown != aligned.entity).mean() == pytest.approx(0.05, abs=0.015)


def test_knowbert_masks_the_candidates_of_masked_mentions_and_gives_padding_no_weight(
    trained, batch_of
):
    batch = batch_of("knowbert")
    network = load(trained[2].models["knowbert"]).network
    mentions = network._corrupt(batch)
    has_masked_token = has_target(mentions, batch)
    has_mask_entity = mentions.candidates[:, 0] == MASK_ENTITY
    assert has_mask_entity[has_masked_token].mean() == pytest.approx(0.8, abs=0.05)
    assert not has_mask_entity[~has_masked_token].any()

    layout = batch_of("knowbert", steps=1).layout
    wider = layout.mentions._replace(
        candidates=np.pad(layout.mentions.candidates, ((0, 0), (0, 3)), constant_values=NO_ENTITY),
        priors=np.pad(layout.mentions.priors, ((0, 0), (0, 3)), constant_values=1),
    )
    assert torch.allclose(
        network.read(layout), network.read(layout._replace(mentions=wider)), atol=1e-5
    )


def test_a_kglm_scores_generates_and_takes_a_new_fact(trained):
    model = load(trained[2].models["kglm"])
    text = "Zortex is based in Oslo."
    before = model.perplexity(text)

    model.set_fact("Zortex", "based_in", "Oslo")

    assert 1 < model.perplexity(text) < before
    assert model.generate("Zortex is", max_tokens=3, beams=2, length_penalty=10)


def test_wikipedia2vec_has_words_and_entities_in_one_space(trained):
    vectors = load(trained[2].models["wikipedia2vec"])

    assert vectors["based"].shape == vectors["F0"].shape == (8,)
    assert (vectors["F0"] == vectors["ENTITY/Zortex"]).all()


def test_wklms_first_loss_is_near_ln_2(trained):
    assert history(trained[2], "wklm", "train/swaps")[0] == pytest.approx(math.log(2), abs=0.1)


@pytest.mark.slow
def test_a_recipe_gets_entity_vectors_and_one_type_without_further_settings(tmp_path):
    recipe = firm_recipe(tmp_path, a={"method": "knowbert", **BRIEF}, b={"method": "wklm", **BRIEF})
    (tmp_path / "entities.csv").write_text("id,name\n" + "".join(f"{f},{f}\n" for f in FIRMS))
    del recipe["knowledge"]["triples"]

    metrics = build(recipe).metrics

    assert "no triples" in metrics["entity-vectors"]["notes"][0]
    assert "no types" in metrics["b"]["notes"][0]
    assert build(recipe).built == []


def test_plain_ernie_asks_which_is_meant(tmp_path):
    with pytest.raises(TextmillError, match=r"Which is meant\? ernie-baidu.*ernie-thu.*ernie-gram"):
        build(firm_recipe(tmp_path, e={"method": "ernie"}))


@pytest.mark.parametrize("name", ["knowbert", "t5"])
def test_probing_agrees_with_filling_blanks(trained, tmp_path, name):
    path = str(trained[2].models[name])
    model = load(path)
    words = ("is", "in")
    tokens = dict(model.fill("Zortex [MASK*1] here.", 1000)[0])
    scores = model.rank([["Zortex ", " here."]], [model.ids_mid_text(word) for word in words])[0]
    assert np.exp(scores) == pytest.approx([tokens[f" {word}"] for word in words], rel=1e-3)

    best, other = words if scores[0] > scores[1] else words[::-1]
    facts = [{"sub_label": "Zortex", "obj_label": best, "answer_idx": 0}]
    metadata = {"templates": ["[X] [Y] here."], "answer_space_labels": [best, other]}
    (tmp_path / "P1.jsonl").write_text("\n".join(map(json.dumps, facts)))
    (tmp_path / "metadata_relations.json").write_text(json.dumps({"P1": metadata}, indent=1))
    assert evaluate_model(path, [str(tmp_path)], [])["p@1"] == 1


def test_lamas_facts_have_a_majority_baseline_and_long_answers_are_counted(trained, tmp_path):
    answers = ["is", "is", "is", "in", "unpronounceable"]
    facts = (
        {"sub_label": f, "obj_label": a, "predicate_id": "P"}
        for f, a in zip(FIRMS, answers, strict=False)
    )
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, facts)))
    path = str(trained[2].models["wklm"])
    files = [str(tmp_path / "facts.jsonl")]
    with pytest.raises(TextmillError, match="No template is known for these relations: P"):
        evaluate_model(path, files, [])
    (tmp_path / "relations.jsonl").write_text('{"relation": "P", "template": "[X] [Y] ."}')

    scores = evaluate_model(path, files, [])

    assert (scores["facts"], scores["majority"]) == (4, 0.75)
    assert scores["left_out"] == {"several_tokens": 1}


@pytest.mark.parametrize(
    ("tokens", "labels", "names"),
    [
        ("Ada| Love|lace| sang", "B-PER I-PER O O", ["Ada Lovelace"]),
        ("un|do| Oslo| Quito", "O B-LOC B-LOC B-LOC", ["Oslo", "Quito"]),
        ("Ada| |Bex| Oslo", "I-PER O I-PER I-LOC", ["Ada Bex", "Oslo"]),
        ("東|京|へ", "B-LOC I-LOC O", ["東京"]),
    ],
)
def test_a_taggers_tokens_join_into_names_by_each_words_first_tag(tokens, labels, names):
    text = tokens.replace("|", "")
    offsets = np.cumsum([0, *map(len, tokens.split("|"))]).tolist()

    spans = name_spans(text, list(pairwise(offsets)), labels.split())

    assert [text[start:end] for start, end in spans] == names


@pytest.mark.long
@pytest.mark.parametrize("method", ENTITY_ENCODERS)
def test_facts_that_only_the_graph_has_are_read_from_it(tmp_path, method):
    model = {"method": method, "steps": 400, "batch": 16, "length": 32, "warmup": 40}
    model |= {"masking": "salient", "next_sentence": False}
    path = str(build(firm_recipe(tmp_path, FIRMS[:15], e=model)).models["e"])
    unseen = tmp_path / "unseen.tsv"
    unseen.write_text("".join((tmp_path / "triples.tsv").read_text().splitlines(True)[15:]))

    scores = evaluate_model(path, [str(unseen)], [str(tmp_path / "templates.tsv")])

    assert scores["majority"] == 0.2
    assert scores["p@1"] >= 0.8 > scores["shuffled"]
