"""What may replace a published model, in `run` as in `refresh`."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
from firms import firm_recipe
from labelled import task_of
from streams import deliver, freshness, ids_in, published, records, stream_recipe, take_in

from helpers import ENCODER, VECTORS, build, rows
from textmill.flows import refresh, run
from textmill.flows.commands.rollback_clean import roll_back
from textmill.trainers import load

MODELS = {"vectors": {"method": "ppmi", "dim": 8}, "ngram": {"method": "ngram", "order": 2}}


def shuffled(batch, seed=0):
    """The same words, with nothing to learn from their order."""
    words = [word for record in batch for word in record["text"].split()]
    draw = random.Random(seed)
    return [record | {"text": " ".join(draw.choices(words, k=70))} for record in batch]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    build(recipe := stream_recipe(tmp_path_factory.mktemp("first"), **MODELS))
    return recipe


@pytest.fixture
def stream(first_run, tmp_path):
    shutil.copytree(Path(first_run["workspace"]).parent, tmp_path, True, dirs_exist_ok=True)
    corpus = first_run["corpus"] | {"sources": [str(tmp_path / "inbox")]}
    return first_run | {"workspace": str(tmp_path / "workspace"), "corpus": corpus}


def published_versions(recipe):
    return [published(recipe, name) for name in recipe["models"]]


@pytest.mark.slow
@pytest.mark.parametrize("command", [run, refresh])
def test_a_corpus_that_has_lost_most_of_its_text_trains_nothing_unless_forced(stream, command):
    deliver(stream, "first.jsonl", records("first", 80))

    result = command(stream, local=True)

    assert all("shrunk by over half" in result.refused[name] for name in MODELS)
    assert not set(MODELS) & set(result.built)
    assert published_versions(stream) == [1, 1]
    assert command(stream, local=True, force=True).refused == {}
    assert published_versions(stream) == [2, 2]


@pytest.mark.slow
def test_losses_of_text_add_up(stream):
    for count, is_refused in ((130, False), (80, True)):
        deliver(stream, "first.jsonl", records("first", count))
        assert bool(take_in(stream, "refresh.tolerance=1").refused) == is_refused


@pytest.mark.slow
@pytest.mark.parametrize("first", [build, take_in])
def test_a_source_of_shuffled_words_replaces_nothing_and_is_forgotten_once_mended(stream, first):
    deliver(stream, "first.jsonl", shuffled(records("first", 200)))

    assert sorted(first(stream).refused) == sorted(build(stream).refused) == ["ngram", "vectors"]
    assert sorted(build(stream, "models.ngram.order=3").refused) == ["ngram", "vectors"]
    assert published_versions(stream) == [1, 1]

    deliver(stream, "first.jsonl", records("first", 200))
    assert take_in(stream).refused == {}
    assert published_versions(stream) == [1, 1]
    assert [model["refusal"] for model in freshness(stream)["models"].values()] == [None, None]

    deliver(stream, "more.jsonl", records("more", 100))
    take_in(stream)
    assert freshness(stream)["models"]["ngram"]["versions"][-1]["from"] == 1


def test_force_publishes_the_refused_version_and_makes_it_the_bar(stream, capsys):
    deliver(stream, "first.jsonl", shuffled(records("first", 200)))
    take_in(stream, stage="ngram")

    result = refresh(stream, local=True, stage="ngram", force=True)

    assert (result.refused, "ngram" in result.built, published(stream, "ngram")) == ({}, False, 2)
    assert "It was forced, though its bits per byte" in capsys.readouterr().out
    deliver(stream, "more.jsonl", shuffled(records("first", 50), seed=1))
    assert take_in(stream, stage="ngram").refused == {}


def test_a_model_that_has_learned_from_an_excluded_document_is_trained_anew(stream):
    trained_on = next(row["id"] for row in rows(stream, "documents") if row["split"] == "train")

    result = take_in(stream, f"corpus.exclude={trained_on}", stage="ngram")

    status = freshness(stream)["models"]["ngram"]
    assert (result.refused, status["published"], status["versions"][-1]["from"]) == ({}, 2, None)
    assert trained_on not in ids_in(stream)


def test_vectors_at_chance_replace_nothing_at_any_tolerance(stream):
    draw = random.Random(0)
    foreign = [{"text": " ".join(f"w{draw.randrange(50)}" for _ in range(99))} for _ in range(300)]
    deliver(stream, "first.jsonl", foreign)

    refused = build(stream, "refresh.tolerance=100", stage="vectors").refused

    assert refused["vectors"].endswith("is 0.5, as by chance")


@pytest.mark.slow
def test_small_losses_do_not_add_up_and_the_best_version_is_kept(stream):
    """Every version is scored on the same text, also once its file has been rewritten."""
    stream |= {"models": {"ngram": MODELS["ngram"]}, "refresh": {"keep": 1}}
    held_out = [row["text"] for row in rows(stream, "documents") if row["split"] == "validation"]
    model = f"{stream['workspace']}/models/ngram"
    losses = [math.log(load(model).perplexity(held_out))]
    deliver(stream, "first.jsonl", [r for r in records("first", 200) if r["text"] not in held_out])

    for number in range(8):
        deliver(stream, f"{number}.jsonl", shuffled(records("first", 25), seed=number))
        result = take_in(stream)
        losses.append(math.log(load(model).perplexity(held_out)))

    best = 1 + losses.index(min(losses))
    assert published(stream, "ngram") > best + 1
    assert f"and that of version {best} is" in result.refused["ngram"]
    assert max(losses) <= 1.02 * min(losses)
    assert roll_back(f"{model}@{best}", print)[1] == best


@pytest.mark.slow
def test_the_loss_of_a_language_model_is_its_bits_per_byte(stream):
    held_out = [row["text"] for row in rows(stream, "documents") if row["split"] == "validation"]
    deliver(stream, "more.jsonl", records("more", 50))

    result = take_in(stream, stage="ngram")

    for when, number in (("before", 1), ("after", 2)):
        scores = load(f"{result.models['ngram']}@{number}").score(held_out)
        expected = sum(s.loss for s in scores) / math.log(2) / sum(s.bytes for s in scores)
        assert result.metrics["ngram"]["refresh"]["pinned"][when] == pytest.approx(expected)


@pytest.mark.slow
def test_a_smaller_vocabulary_gains_nothing_by_its_unknown_words(stream):
    compared = build(stream, "words.min_count=700", stage="ngram").metrics["ngram"]["refresh"]

    assert compared["pinned"]["after"] > 1.5 * compared["pinned"]["before"]


@pytest.mark.slow
def test_new_settings_are_published_beside_the_old_score_and_set_the_bar(stream, capsys):
    stream["models"] = {"ngram": MODELS["ngram"] | {"order": 1}}

    compared = build(stream).metrics["ngram"]["refresh"]["pinned"]

    assert compared["after"] > 1.02 * compared["before"]
    assert f"{compared['before']:.3f} → {compared['after']:.3f}" in capsys.readouterr().out
    deliver(stream, "more.jsonl", records("more", 20))
    assert take_in(stream).refused == {}
    assert published_versions(stream) == [3]


@pytest.mark.slow
def test_a_refresh_that_goes_back_to_the_recipes_settings_says_so(stream, capsys):
    build(stream, "models.vectors.dim=4")
    capsys.readouterr()

    take_in(stream)

    printed = capsys.readouterr().out
    assert "Version 1 is published, in place of 2" in printed and "dim changed" in printed
    assert "No source has anything new" not in printed


@pytest.mark.slow
@pytest.mark.parametrize("command", [build, take_in])
def test_what_cannot_be_judged_replaces_nothing(tmp_path, command):
    recipe = stream_recipe(tmp_path, vectors=VECTORS)
    recipe["corpus"]["validation"] = 0
    build(recipe)
    deliver(recipe, "more.jsonl", records("more", 50))

    assert "too little is held out" in command(recipe).refused["vectors"]
    assert published_versions(recipe) == [1]


@pytest.mark.slow
def test_a_model_that_began_with_nothing_held_out_is_judged_on_later_text(tmp_path):
    recipe = stream_recipe(tmp_path, ngram=MODELS["ngram"]) | {"words": {"min_count": 1}}
    del recipe["corpus"]["validation"]
    deliver(recipe, "first.jsonl", records("first", 6))
    take_in(recipe)
    deliver(recipe, "more.jsonl", records("more", 200))

    assert (take_in(recipe).refused, published_versions(recipe)) == ({}, [2])


@pytest.mark.slow
def test_no_network_is_trained_on_the_new_tokens_from_weights_that_have_the_old(tmp_path):
    first = ENCODER | {"steps": 60, "batch": 16, "rate": 2e-3}
    recipe = stream_recipe(tmp_path, first=first, second=ENCODER | {"init": "first"})
    build(recipe)
    foreign = [{"text": f"{n} " + "qqq zzz xxx " * 40} for n in range(300)]
    deliver(recipe, "first.jsonl", foreign)

    result = build(recipe)

    assert "bits per masked byte" in result.refused["first"]
    assert result.refused["second"].startswith("it rests on first")
    assert "second" not in result.built


@pytest.mark.slow
def test_a_graph_of_other_facts_replaces_no_entity_vectors(tmp_path):
    recipe = firm_recipe(tmp_path, transe={"method": "transe", "dim": 8}) | {"tracking": []}
    build(recipe, stage="transe")
    facts = (triples := tmp_path / "triples.tsv").read_text()

    triples.write_text(facts + "F0\towns\tF1\n")
    assert (build(recipe, stage="transe").refused, published(recipe, "transe")) == ({}, 2)

    triples.write_text(facts.replace("based_in", "near"))
    assert [*build(recipe, stage="transe").refused] == ["transe"]


@pytest.mark.slow
def test_ruined_labels_replace_no_fine_tuned_model(tmp_path):
    task = task_of(tmp_path, "classify", init="random", epochs=8)
    recipe = {"workspace": str(tmp_path / "w"), "tasks": {"t": task}, "tracking": []}
    build(recipe)
    examples = [*map(json.loads, Path(task["train"]).read_text().splitlines())]
    other = {"kitchen": "harbour", "harbour": "kitchen"}
    swapped = (example | {"label": other[example["label"]]} for example in examples)
    Path(task["train"]).write_text("".join(json.dumps(example) + "\n" for example in swapped))

    assert "its error on the held-out examples" in build(recipe).refused["t"]
    assert published(recipe, "t") == 1
