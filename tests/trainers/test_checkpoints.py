"""Starting from a checkpoint of `transformers`, and exporting one."""

import gzip
import json
import os
import shutil
import subprocess
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from checkpoints import FAMILIES, open_theirs, save_checkpoint, their_logits
from helpers import TEXTMILL, build, manifest, rows, sentences, write_jsonl
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.encoders.model import Encoder, read_network

TEXT = " ".join(sentences(6, seed=1))
WITH_HEADS = [family for family in FAMILIES if family != "bert-body"]
SHORT = {"batch": 4, "length": 24, "warmup": 0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    return {family: save_checkpoint(family, folder / family) for family in FAMILIES}


def slow(*families):
    return [pytest.param(family, marks=pytest.mark.slow) for family in families]


def model_from(init, steps=0, method=None):
    method = method or ("t5" if "t5" in Path(init).name else "roberta")
    return {"method": method, "init": init, "steps": steps, **SHORT}


def assert_same_logits(original, exported, text=TEXT, ours=None):
    """Theirs of the original, ours of the export, and theirs of the export."""
    before, _ = open_theirs(original)
    after, missing = open_theirs(exported)
    ids = hf.AutoTokenizer.from_pretrained(original)(text).input_ids
    inputs = (ids, [0, *ids[:9]]) if before.config.is_encoder_decoder else (ids,)
    expected = their_logits(before, *inputs)

    assert not missing and type(after) is type(before)
    assert hf.AutoTokenizer.from_pretrained(exported)(text).input_ids == ids
    torch.testing.assert_close(their_logits(after, *inputs), expected, atol=1e-5, rtol=0)
    logits = (ours or load(exported)).logits(*inputs)
    # Single precision has no more to give where logits are as large as a real model's.
    torch.testing.assert_close(logits, expected, atol=1e-4, rtol=2e-6)


@pytest.mark.parametrize("family", WITH_HEADS)
def test_a_familys_weights_are_read_and_written_under_the_right_names(saved, tmp_path, family):
    files = {path.name: path for path in Path(saved[family]).iterdir()}
    checkpoint, _, tokenizer = read_network(files, family)

    checkpoint.write(tmp_path, tokenizer)

    assert_same_logits(saved[family], tmp_path, ours=Encoder.open(tmp_path, {}))


@pytest.mark.parametrize("family", [WITH_HEADS[0], *slow(*WITH_HEADS[1:])])
def test_imported_and_exported_again_it_gives_the_same_logits(saved, corpus_of, family):
    texts = [*sentences(20), " two  spaces\n\nand Ünknown 日本語 <b>", "tab\there . 'll"]
    recipe = corpus_of(texts, models={"m": model_from(saved[family])})

    result = build(recipe)

    assert_same_logits(saved[family], result.models["m"])
    expected = hf.AutoTokenizer.from_pretrained(saved[family])(texts, add_special_tokens=False)
    assert [row["tokens"] for row in rows(recipe, "shards")] == expected.input_ids


@pytest.fixture(scope="module")
def articles(data, tmp_path_factory):
    """Two files with every tenth English and Chinese article. TEXTMILL_EVERY=1 takes all."""
    folder = tmp_path_factory.mktemp("articles")
    every = int(os.environ.get("TEXTMILL_EVERY", 10))
    for path in (data / "corpus/enwiki/part-07.jsonl.gz", data / "zh/zhwiki.jsonl.gz"):
        with gzip.open(path) as lines:
            (folder / path.stem).write_bytes(b"".join(list(lines)[::every]))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "google/bert_uncased_L-2_H-128_A-2",
        pytest.param("google-bert/bert-base-cased", marks=pytest.mark.long),
        pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.long),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.long),
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.long),
        pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.long),
        "google-t5/t5-small",
        pytest.param("google/flan-t5-small", marks=pytest.mark.long),
    ],
)
def test_the_hubs_checkpoints_give_the_same_logits_and_ids(articles, tmp_path, name):
    try:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
    except OSError:
        pytest.skip(f"the hub does not give {name}")
    corpus = {"sources": [str(articles)], "validation": 0}
    recipe = {"workspace": str(tmp_path), "corpus": corpus, "models": {"m": model_from(name)}}

    result = build(recipe)

    assert_same_logits(name, result.models["m"], "The capital of France is Paris, on the Seine.")
    texts = [row["text"] for row in rows(recipe, "documents")]
    expected = tokenizer(texts, add_special_tokens=False, split_special_tokens=True).input_ids
    shards = (part.table("shard")["tokens"] for part in manifest(recipe, "shards").parts)
    assert [ids for shard in shards for ids in shard.to_pylist()] == expected


@pytest.mark.parametrize("family", ["bert", *slow("roberta", "xlm-roberta", "t5")])
def test_special_tokens_in_the_corpus_stay_text(saved, corpus_of, family):
    tokenizer = hf.AutoTokenizer.from_pretrained(saved[family])
    recipe = corpus_of(
        [" a ".join(tokenizer.all_special_tokens)], tokenizer={"pretrained": saved[family]}
    )

    build(recipe, stage="shards")

    [row] = rows(recipe, "shards")
    assert set(row["tokens"]) & set(tokenizer.all_special_ids) <= {tokenizer.unk_token_id}


@pytest.mark.slow
@pytest.mark.parametrize("family", ["distilbert", "roberta", "modernbert"])
def test_every_encoders_objective_starts_from_it(saved, corpus_of, family):
    created = {
        "bert": {"next"},
        "spanbert": {"boundary"},
        "ernie-gram": {"ngrams", "queries", "generator", "detector"},
    }
    models = {method: model_from(saved[family], 2, method) for method in created}

    result = build(corpus_of(sentences(100), models=models))

    ids = list(range(5, 25))
    before = their_logits(open_theirs(saved[family])[0], ids)
    for method, folder in result.models.items():
        assert set(result.metrics[method]["created"]) == created[method]
        after, missing = open_theirs(folder)
        assert not missing and 0 < (their_logits(after, ids) - before).abs().max() < 0.5


@pytest.mark.slow
def test_a_missing_head_is_named_and_the_report_has_before_and_after(saved, recipe):
    recipe |= {"models": {"m": model_from(saved["bert-body"], 5)}}
    path = Path(recipe["workspace"]).with_name("r.yaml")
    path.write_text(json.dumps(recipe))

    printed = subprocess.check_output([TEXTMILL, "run", "--local", path], text=True)

    metrics = json.loads(Path(recipe["workspace"], "models/m/metrics.json").read_text())
    assert "masked-LM head" in printed
    for when in ("before", "whole_words"):
        assert f"{metrics[when]['mlm']:.2f}" in printed
        assert f"{metrics[when]['mlm']:.2f}" in Path(recipe["workspace"], "report.html").read_text()


@pytest.mark.slow
def test_heads_are_kept_through_methods_that_do_not_use_them(corpus_of):
    models = {
        "a": {"method": "ernie-gram", "steps": 2, **SHORT},
        "b": model_from("a", 1, "spanbert"),
    }
    models["c"] = model_from("b", 0, "ernie-gram")

    result = build(corpus_of(sentences(200), models=models))

    first, last = (load_file(result.models[name] / "heads.safetensors") for name in "ac")
    assert "created" not in result.metrics["c"] and len(first["ngrams.rows.weight"])
    torch.testing.assert_close({key: last[key] for key in first}, first)
    assert "boundary.offset.weight" in last


@pytest.mark.parametrize("family", ["bert", *slow("roberta", "xlm-roberta", "t5-gated")])
def test_an_added_word_is_one_token_that_starts_as_the_mean_of_its_pieces(saved, corpus_of, family):
    texts = [f"the carrotonion {text} the potatomato" for text in sentences(9)] + ["a carrotonion"]
    recipe = corpus_of(texts, models={"m": model_from(saved[family])}, tokenizer={"add_words": 40})

    folder = build(recipe).models["m"]

    old, new = (hf.AutoTokenizer.from_pretrained(path) for path in (saved[family], folder))
    rows_before, rows_after = (
        open_theirs(path)[0].get_input_embeddings().weight for path in (saved[family], folder)
    )
    for word in (" carrotonion", " potatomato"):
        pieces, [id] = (
            tokenize(word, add_special_tokens=False).input_ids for tokenize in (old, new)
        )
        assert len(pieces) > 1 and id >= len(old)
        torch.testing.assert_close(rows_after[id], rows_before[pieces].mean(dim=0))
    assert torch.equal(rows_after[: len(old)], rows_before)
    expected = new(texts, add_special_tokens=False).input_ids
    assert [row["tokens"] for row in rows(recipe, "shards")] == expected


def configured(**keys):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | keys))

    return change


def without_a_layer(folder):
    weights = load_file(folder / "model.safetensors")
    save_file({k: v for k, v in weights.items() if ".1." not in k}, folder / "model.safetensors")


QUERY = "bert.encoder.layer.0.attention.self.query"


def with_tensor(name, dtype=torch.float32):
    def change(folder):
        weights = load_file(folder / "model.safetensors")
        tensor = weights.get(name, torch.ones(1)).to(dtype)
        save_file(weights | {name: tensor}, folder / "model.safetensors")

    return change


def as_an_adapter(folder):
    (folder / "config.json").rename(folder / "adapter_config.json")
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (configured(model_type="bart"), {}, "T5 is the only architecture with a decoder"),
        (configured(num_attention_heads=0), {}, "cannot be read"),
        (configured(), {"method": "t5"}, "has no decoder"),
        (configured(), {"length": 600}, "at most 512 tokens"),
        (configured(), {"size": "base"}, "brings its own architecture"),
        (configured(hidden_size=64), {}, "config.json calls for"),
        (without_a_layer, {}, "lacks 12 of the tensors"),
        (configured(quantization_config={"bits": 4}), {}, "quantised .*quantization_config"),
        (with_tensor(f"{QUERY}.weight", torch.float8_e4m3fn), {}, "quantised .*is float8_e4m3fn"),
        (with_tensor(f"{QUERY}.weight", torch.int8), {}, "quantised .*is int8"),
        (with_tensor(f"{QUERY}.weight_scale_inv"), {}, "quantised .*weight_scale_inv"),
        (with_tensor(f"{QUERY}.lora_A"), {}, "tensors of an adapter"),
        (as_an_adapter, {}, "has an adapter.*merge_and_unload"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), {}, "has an adapter"),
        (lambda folder: (folder / "config.json").write_text("{"), {}, "not a JSON object"),
        (lambda folder: (folder / "model.safetensors").unlink(), {}, "has neither"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), {}, "is damaged"),
        (
            lambda folder: (folder / "tokenizer.json").write_text("{}"),
            {},
            "tokenizer cannot be read",
        ),
    ],
)
def test_what_cannot_be_continued_is_refused_before_any_work_on_the_text(
    saved, recipe, tmp_path, change, keys, message
):
    start = shutil.copytree(saved["bert"], tmp_path / "start")
    recipe["models"] = {"m": model_from(str(start)) | keys}
    change(tmp_path / "start")

    with pytest.raises(TextmillError, match=message):
        build(recipe)

    assert not (tmp_path / "workspace/data/documents").exists()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_no_quantisation(saved, recipe, tmp_path, dtype):
    start = shutil.copytree(saved["bert"], tmp_path / "start")
    recipe["models"] = {"m": model_from(str(start))}
    with_tensor(f"{QUERY}.weight", dtype)(tmp_path / "start")
    with_tensor("bert.embeddings.position_ids", torch.int64)(tmp_path / "start")

    build(recipe, stage="init")

    assert "model.safetensors" in manifest(recipe, "init").parts[0].files


@pytest.mark.slow
def test_the_hubs_mirror_and_offline_settings_are_honoured(saved, tmp_path):
    requests = []

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            file = Path(saved["bert"], self.path.rpartition("/")[2])
            exists = self.path.startswith("/acme/bert/resolve/") and file.exists()
            self.send_response(200 if exists else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", sha256(file.name.encode()).hexdigest())
            body = file.read_bytes() if exists else b""
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    source = write_jsonl(tmp_path / "texts.jsonl", sentences(20))

    def fetch(init, workspace, **environment):
        recipe = {"workspace": workspace, "corpus": {"sources": [str(source)]}}
        (tmp_path / "r.yaml").write_text(json.dumps(recipe | {"models": {"m": model_from(init)}}))
        environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
        }
        command = [TEXTMILL, "run", "--local", "--stage", "init", tmp_path / "r.yaml"]
        return subprocess.run(command, env=os.environ | environment, text=True, capture_output=True)

    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert fetch("acme/bert", "online").returncode == 0
        assert any(path.endswith("model.safetensors") for path in requests)
        requests.clear()
        assert fetch("acme/bert", "offline", HF_HUB_OFFLINE="1").returncode == 0
        assert "HF_HUB_OFFLINE is set" in fetch("acme/other", "other", HF_HUB_OFFLINE="1").stderr
        assert not requests
        server.shutdown()
