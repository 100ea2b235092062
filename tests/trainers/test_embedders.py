"""Checkpoints of sentence-transformers. Expected vectors follow that library's definitions."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from labelled import task_of, tune

from checkpoints import PROMPTS, save_embedder
from helpers import ENCODER, build
from textmill.flows.cli.main import app
from textmill.schemas import TextmillError
from textmill.trainers import load

TEXTS = ["bread and butter", "the anchor " * 20, "onion"]


@torch.no_grad()
def their_states(folder, text, length=16):
    inputs = hf.AutoTokenizer.from_pretrained(folder)(
        text, truncation=True, max_length=length, return_tensors="pt"
    )
    return hf.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state[0].numpy()


def unit_means(folder, texts, length=16):
    means = np.stack([their_states(folder, text, length).mean(axis=0) for text in texts])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"), "Normalize", default="query")


@pytest.mark.parametrize("method", ["roberta", "spanbert", "ernie-gram"])
def test_masking_is_refused_before_any_work(embedder, recipe, tmp_path, method):
    recipe["models"] = {"m": ENCODER | {"method": method, "init": str(embedder)}}

    with pytest.raises(TextmillError, match=r"sentence embedder.*models\.m\.plain_encoder: true"):
        build(recipe)

    assert not (tmp_path / "workspace").exists()


@pytest.mark.slow
def test_a_plain_encoder_is_made_on_request_and_is_offered_as_no_embedder(embedder, recipe):
    recipe["models"] = {"m": ENCODER | {"init": str(embedder), "plain_encoder": True, "steps": 1}}

    folder = build(recipe).models["m"]

    card = (folder / "README.md").read_text()
    assert "no sentence embedder" in card and ".embed(" not in card
    assert not {"modules.json", "embedder.json"} & {path.name for path in folder.iterdir()}


@pytest.mark.slow
def test_a_classifier_reads_the_mean_state_of_such_a_plain_encoder(embedder, recipe, tmp_path):
    recipe["models"] = {"m": ENCODER | {"init": str(embedder), "plain_encoder": True, "steps": 1}}
    task = task_of(tmp_path, "classify", 20, epochs=1, baseline="none")
    recipe["tasks"] = {"mean": task, "first": task | {"plain_encoder": True}}
    models = build(recipe).models
    out = tmp_path / "out"
    app(["export", str(models["mean-m"]), "-f", "text-only", "-o", str(out)], standalone_mode=False)

    model = load(models["mean-m"])

    vectors = torch.from_numpy(unit_means(out, TEXTS[::2])) * 32**0.5
    probabilities = model.head.output(vectors).softmax(dim=1).amax(dim=1)
    predicted = [prediction["probability"] for prediction in model.predict(TEXTS[::2])]
    assert predicted == pytest.approx(probabilities.tolist(), 1e-4)
    assert load(models["first-m"]).head.pooler


def test_the_key_of_a_model_that_does_not_ask_for_it_lacks_the_setting(built):
    manifest = json.loads((built[1].models["encoder"] / "manifest.json").read_text())

    assert "plain_encoder" not in manifest["settings"]


def test_an_embedder_is_read_with_its_pooling_norm_length_and_prompts(embedder):
    model = load(embedder)

    prompted = unit_means(embedder, [PROMPTS["query"] + text for text in TEXTS])
    assert model.embed(TEXTS) == pytest.approx(prompted, abs=1e-5)
    assert model.embed(TEXTS, "document") == pytest.approx(unit_means(embedder, TEXTS), abs=1e-5)
    with pytest.raises(TextmillError, match="Did you mean 'query'"):
        model.embed(TEXTS, "quer")


def test_each_kind_of_pooling_may_leave_out_the_prompt(tmp_path):
    modes = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    folder = save_embedder(tmp_path, pooling={"pooling_mode": modes, "include_prompt": False})
    first = len(hf.AutoTokenizer.from_pretrained(folder)(PROMPTS["query"]).input_ids) - 1
    states = their_states(folder, PROMPTS["query"] + "onion")
    text = states[first:]
    weights = np.arange(first, len(states)) + 1
    means = text.mean(0), text.sum(0) / len(text) ** 0.5, np.average(text, 0, weights)

    vector = load(folder).embed(TEXTS, "query")[2]

    assert vector == pytest.approx(np.r_[states[0], text.max(0), *means, states[-1]], abs=1e-4)


def test_a_classifier_keeps_them_and_so_does_its_export(embedder, recipe, tmp_path):
    folder = tune(tmp_path, task_of(tmp_path, "classify", 20, epochs=1), embedder)[0]
    out = tmp_path / "out"
    app(["export", str(folder), "-f", "text-only", "-o", str(out)], standalone_mode=False)

    model = load(folder)
    vectors = unit_means(out, [PROMPTS["query"] + text for text in TEXTS])
    probabilities = (
        model.head.output(torch.from_numpy(vectors) * 32**0.5).softmax(dim=1).amax(dim=1)
    )
    assert [p["probability"] for p in model.predict(TEXTS)] == pytest.approx(
        probabilities.tolist(), 1e-4
    )
    assert model.embed(TEXTS) == pytest.approx(vectors, abs=1e-5)
    assert load(out).embed(TEXTS) == pytest.approx(vectors, abs=1e-5)
    with pytest.raises(TextmillError, match="is a sentence embedder"):
        build(recipe | {"models": {"m": ENCODER | {"init": str(folder)}}})


@pytest.mark.slow
def test_a_module_that_cannot_be_run_is_named_and_the_transformer_may_be_taken_alone(tmp_path):
    start = save_embedder(tmp_path / "start", "Dense")
    task = task_of(tmp_path, "classify", 20, epochs=1)
    with pytest.raises(TextmillError, match=r"a Dense module.*plain_encoder: true"):
        tune(tmp_path, task, start)

    folder = tune(tmp_path, task | {"plain_encoder": True}, start)[0]

    assert hf.AutoConfig.from_pretrained(folder).architectures == ["BertForSequenceClassification"]
    assert not (folder / "embedder.json").exists()


@pytest.mark.slow
def test_minilm_from_the_hub_is_refused_for_masking_and_kept_under_a_classifier(recipe, tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        hf.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"the hub does not give {name}")
    with pytest.raises(TextmillError, match="is a sentence embedder"):
        build(recipe | {"models": {"m": {"method": "roberta", "init": name, "steps": 1}}})

    folder = tune(tmp_path, task_of(tmp_path, "classify", 20, epochs=0), name)[0]

    texts = ["Bread and butter.", "The ship drops its anchor. " * 60 + "Then it rains. " * 60]
    assert load(folder).embed(texts) == pytest.approx(unit_means(name, texts, 256), abs=1e-5)
