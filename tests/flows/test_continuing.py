"""Continued training in a refresh, its refusal by the gate, and rollback."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from firms import firm_recipe, reports
from streams import deliver, freshness, lines_of, published, records, stream_recipe, take_in

from helpers import ENCODER, TOPICS, VECTORS, build, manifest, rows, topic_gap, write_jsonl
from textmill.flows import refresh
from textmill.flows.commands.rollback_clean import roll_back
from textmill.schemas import TextmillError
from textmill.schemas.workspace.versions import Versions
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers import load, methods
from textmill.trainers.methods import METHODS

GARDEN = "tulip daisy spade hedge shovel meadow willow clover thistle orchid".split()
NEURAL = {key: value for key, value in ENCODER.items() if key != "method"}


def garden(count, seed=0):
    draw = random.Random(seed)
    texts = (" ".join(draw.choices([*GARDEN, "the", "and"], k=40)) for _ in range(count))
    return [{"id": f"garden{seed}-{n}", "text": text} for n, text in enumerate(texts)]


def centred_topic_gap(vectors):
    words = [word for topic in TOPICS.values() for word in topic]
    mean = np.mean([vectors[word] for word in words], axis=0)
    return topic_gap({word: vectors[word] - mean for word in words})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    encoder = ENCODER | {"steps": 120, "batch": 16, "rate": 2e-3}
    models = {"vectors": {"method": "skipgram", "dim": 12}, "encoder": encoder}
    build(recipe := stream_recipe(tmp_path_factory.mktemp("trained"), **models))
    return recipe


@pytest.fixture
def stream(trained, tmp_path):
    """A copy of the workspace, with a second folder to deliver to."""
    shutil.copytree(trained["workspace"], tmp_path / "w", symlinks=True)
    (tmp_path / "inbox").mkdir()
    corpus = trained["corpus"] | {
        "sources": [str(tmp_path / "inbox"), *trained["corpus"]["sources"]]
    }
    return trained | {"workspace": str(tmp_path / "w"), "corpus": corpus, "refresh": {"steps": 40}}


def test_a_refresh_continues_vectors_and_a_network_from_their_published_versions(tmp_path):
    build(recipe := stream_recipe(tmp_path, vectors=VECTORS, encoder=ENCODER))
    deliver(recipe, "more.jsonl", records("more", 50))

    # It is forced, as a network may still score as by chance after so few steps.
    result = refresh(recipe, ["refresh.steps=2"], local=True, force=True)

    for model in freshness(recipe)["models"].values():
        assert (model["published"], model["versions"][-1]["from"]) == (2, 1)
        assert model["backlog"]["documents"] == 0
    assert result.metrics["vectors"]["refresh"]["cosine"]["words"] > 0.8


@pytest.mark.slow
def test_a_new_domain_is_learned_and_the_old_one_kept(stream, capsys):
    deliver(stream, "garden.jsonl", garden(200))

    result = take_in(stream, "refresh.grow=true", "refresh.tolerance=0.1")

    compared = result.metrics["encoder"]["refresh"]
    assert compared["new"]["after"] < 0.8 * compared["new"]["before"]
    assert compared["pinned"]["after"] < 1.1 * compared["pinned"]["before"]
    old, new = (load(f"{result.models['vectors']}@{number}") for number in (1, 2))
    assert new.words[: len(old)] == old.words
    assert {word for word, _ in new.neighbors("tulip", 5)} < set(GARDEN)
    assert centred_topic_gap(new) > 0.8 * centred_topic_gap(old)  # 0.90 to 0.93 over four seeds
    # Without centring, only 0.56 to 0.58 of the gap remains. The old words all shift alike as a new
    # domain is set apart from them, which raises the cosine between their topics from 0.25 to 0.54.
    assert topic_gap(new) > 0.5 * topic_gap(old)
    assert capsys.readouterr().out.count("Version 2 continued from 1, and is published.") == 2
    assert (
        take_in(stream, "refresh.grow=true").built == build(stream, "refresh.grow=true").built == []
    )


@pytest.mark.slow
@pytest.mark.parametrize("replay", [0, 0.25, 0.75])
def test_the_share_of_older_text_is_the_one_that_is_asked_for(stream, replay):
    deliver(stream, "garden.jsonl", garden(50))

    take_in(stream, f"refresh.replay={replay}", "refresh.steps=4", stage="encoder")

    shards = [row["segments"][0]["shard"] for row in rows(stream, "masks")]
    assert (len(shards), shards.count(0)) == (64, 64 * replay)


@pytest.mark.slow
def test_a_little_new_text_is_not_repeated_over_and_over(stream):
    deliver(stream, "garden.jsonl", garden(2))

    take_in(stream, "refresh.steps=20", stage="encoder")

    new = [
        json.dumps(row["segments"]) for row in rows(stream, "masks") if row["segments"][0]["shard"]
    ]
    assert len(new) == pytest.approx(4 * len(set(new)), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [300, 1e38], ids=["worse", "NaN"])
def test_a_ruinous_refresh_is_not_published_and_a_gentler_one_then_is(stream, scale, capsys):
    deliver(stream, "more.jsonl", records("more", 100))
    ruinous = f"refresh.rate_scale={scale}", "refresh.replay=0"

    result = take_in(stream, *ruinous)

    assert sorted(result.refused) == ["encoder", "vectors"]
    assert capsys.readouterr().out.count("Version 1 stays.") == 2
    assert [folder.resolve().name for folder in result.models.values()] == ["1", "1"]
    status = freshness(stream)["models"]["encoder"]
    assert status["refusal"] == result.refused["encoder"]
    assert status["backlog"]["documents"] > 80
    assert take_in(stream, *ruinous).built == []

    assert take_in(stream).refused == {}
    assert freshness(stream)["models"]["encoder"]["backlog"]["documents"] == 0


@pytest.mark.slow
def test_a_refusal_of_other_weights_is_not_forgotten(stream, tmp_path):
    inbox = stream["corpus"]["sources"][0]
    other = tmp_path / "other.jsonl"
    other.write_text(lines_of(records("other", 50)))
    stream["models"] = {"vectors": stream["models"]["vectors"]}
    stream["corpus"]["sources"] = [{"path": inbox}, {"path": str(other), "weight": 1}]
    take_in(stream, "refresh.tolerance=1")
    stream["corpus"]["sources"][1]["weight"] = 5
    ruinous = "refresh.rate_scale=1e38"
    assert list(take_in(stream, ruinous).refused) == ["vectors"]

    assert [take_in(stream, ruinous).built for _ in range(2)] == [[], []]


@pytest.mark.slow
def test_a_rollback_stands_until_new_text_comes_and_few_versions_are_kept(stream):
    models = {"vectors": stream["models"]["vectors"]}
    stream |= {"models": models, "refresh": {"keep": 2, "tolerance": 1}}
    model = f"{stream['workspace']}/models/vectors"
    for number in range(3):
        deliver(stream, f"{number}.jsonl", garden(20, number))
        take_in(stream)
    best = Workspace(stream["workspace"]).read_state().gates["vectors"].best
    assert Versions(Path(stream["workspace"]), "vectors").numbers() == sorted({best, 3, 4})

    assert roll_back(model, print) == (4, 3)
    assert take_in(stream).built == build(stream).built == []
    assert np.array_equal(load(model).vectors, load(f"{model}@3").vectors)

    deliver(stream, "last.jsonl", garden(20, 9))
    take_in(stream)
    newest = freshness(stream)["models"]["vectors"]["versions"][-1]
    assert (newest["version"], newest["from"], published(stream, "vectors")) == (5, 3, 5)
    assert roll_back(f"{model}@4", print) == (5, 4)
    roll_back(f"{model}@{Versions(Path(stream['workspace']), 'vectors').numbers()[0]}", print)
    with pytest.raises(TextmillError, match="no good version before"):
        roll_back(model, print)


@pytest.mark.slow
def test_another_architecture_starts_anew_and_says_why(stream, capsys):
    deliver(stream, "garden.jsonl", garden(20))

    result = take_in(stream, "models.vectors.dim=5", stage="vectors")

    assert "It was retrained, since dim changed." in capsys.readouterr().out
    assert load(result.models["vectors"]).vectors.shape[1] == 5


@pytest.mark.slow
def test_a_version_from_before_lineages_gets_one_without_training(stream, monkeypatch):
    path = Path(stream["workspace"], "versions/encoder/1/manifest.json")
    fields = json.loads(path.read_text())
    for name in ("lineage.json", "trained-on.arrow"):
        del fields["parts"][0]["files"][name]
        path.with_name(name).unlink()
    path.write_text(json.dumps(fields))
    monkeypatch.delattr(methods, "train")

    take_in(stream)

    assert [v["version"] for v in freshness(stream)["models"]["encoder"]["versions"]] == [2]
    assert take_in(stream).built == []


@pytest.mark.slow
def test_other_text_is_new_though_no_file_is_and_undoing_it_is_not(tmp_path):
    take_in(stream := stream_recipe(tmp_path, vectors=VECTORS) | {"words": {"min_count": 50}})
    stream["refresh"] = {"tolerance": 1}
    model = f"{stream['workspace']}/models/vectors"

    for number, shortest in ((2, 150), (3, 200)):
        take_in(stream, f"corpus.filters.min_length={shortest}", stage="vectors")
        assert published(stream, "vectors") == number

    roll_back(f"{model}@1", print)
    assert "vectors" not in take_in(stream, stage="vectors").built


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.1])
def test_ruin_shows_even_when_no_earlier_text_is_left(tmp_path, share):
    recipe = stream_recipe(tmp_path, vectors=VECTORS | {"epochs": 20}, encoder=ENCODER)
    recipe["corpus"]["validation"] = share
    build(recipe)
    deliver(recipe, "first.jsonl", records("first", 200)[1:])

    assert sorted(take_in(recipe, "refresh.rate_scale=3000").refused) == ["encoder", "vectors"]


@pytest.mark.slow
def test_a_batch_of_copies_trains_nothing(stream):
    deliver(
        stream,
        "again.jsonl",
        [{"text": r["text"]} for r in records("first", 200) if len(r["text"]) > 100],
    )

    assert not {"vectors", "encoder"} & set(take_in(stream).built)


WORD_METHODS = [name for name, method in METHODS.items() if method.kind == "vectors"]


@pytest.mark.slow
def test_every_kind_of_word_vectors_stays_aligned(tmp_path):
    models = {name: {"method": name, "dim": 10} for name in WORD_METHODS}
    recipe = stream_recipe(tmp_path, **models)
    gone = deliver(recipe, "gone.jsonl", [{"text": f"{n} bread quartz"} for n in range(9)])
    build(recipe)
    gone.unlink()
    deliver(recipe, "more.jsonl", [*records("more", 40), *garden(10)])

    result = take_in(recipe, "refresh.grow=true", "refresh.tolerance=1")

    cosines = {
        name: metrics["refresh"]["cosine"]["words"] for name, metrics in result.metrics.items()
    }
    assert [name for name in WORD_METHODS if not cosines[name] > 0.8] == []
    assert all(np.isfinite(load(folder)["tulip"]).all() for folder in result.models.values())
    assert {"word": "quartz", "count": 0} in rows(recipe, "words")


@pytest.mark.long
def test_every_other_method_goes_on_with_new_text_and_new_entities(tmp_path):
    models = {
        "transe": {"method": "transe", "dim": 8},
        "wikipedia2vec": {"method": "wikipedia2vec", "dim": 8},
    }
    warm = {"adapt": "roberta", "contrastive": "roberta", "static": "contrastive"}
    for name in (name for name in METHODS if name not in (*WORD_METHODS, *models, *warm)):
        models[name] = {"method": name} | ({} if name in ("ngram", "knn-lm") else NEURAL)
    models |= {name: {"method": name, "init": init, **NEURAL} for name, init in warm.items()}
    recipe = firm_recipe(tmp_path, **models) | {"tracking": []}
    recipe["knowledge"]["rerank"] = "blink"
    build(recipe)
    texts = [f"{text} Newco is based in Oslo." for text in reports(100, seed=1)]
    recipe["corpus"]["sources"] += [str(write_jsonl(tmp_path / "more.jsonl", texts))]
    for name, line in (("entities.csv", "\nN,Newco,,firm,"), ("triples.tsv", "N\towns\tF1\n")):
        (tmp_path / name).write_text((tmp_path / name).read_text() + line)

    result = refresh(recipe, local=True, force=True)  # after ten steps, some score as by chance

    assert [name for name in models if published(recipe, name) != 2] == []
    assert all(load(folder) for folder in result.models.values())
    for name in ("transe", "wikipedia2vec", "blink"):
        assert result.metrics[name]["refresh"]["cosine"]["entities"] > 0.9
        assert load(result.models[name])["Newco"].any()
    assert manifest(recipe, "lexicon@ernie-gram").inputs.keys() == {"root"}
    assert take_in(recipe).built == []
