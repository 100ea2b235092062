"""A model's folder in other hands: what `transformers` makes of it, and what it gives away."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from firms import firm_recipe
from labelled import task_of, tune
from tokenizers import Tokenizer

from checkpoints import save_checkpoint
from helpers import build, rows
from textmill.flows.cli.main import app
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.transforms.text.tokenizers.tokenizer import TextTokenizer

BRIEF = {"steps": 2, "batch": 4, "length": 32}
MORE_THAN_A_TRANSFORMER = ["ernie-thu", "knowbert", "blink", "knn-lm", "on-knowbert", "relation"]
IDS = [1, 70, 80, 90, 2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private place")
    start = save_checkpoint("bert", folder / "start")
    path = folder / "start/config.json"
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"_name_or_path": start, "trained_from": start}))
    models = {"graph": {"method": "transe", "epochs": 2}}
    models |= {m: {"method": m} | BRIEF for m in ("ernie-thu", "knowbert", "blink", "gpt")}
    models |= {"knn-lm": {"method": "knn-lm"}, "bert": {"method": "roberta"} | BRIEF}
    models["foreign"] = {"method": "wklm", "init": start} | BRIEF
    models["again"] = {"method": "knowbert", "init": "knowbert"} | BRIEF
    recipe = firm_recipe(folder, **models) | {"tracking": []}
    recipe["tasks"] = {
        "on-knowbert": task_of(folder, "classify", 20, epochs=1, init="knowbert"),
        "relation": task_of(folder, "relation", 20, epochs=1, init="foreign"),
        "classifier": task_of(folder, "classify", 20, epochs=1, init="bert"),
    }
    return SimpleNamespace(recipe=recipe, models=build(recipe).models)


def export(model, out):
    app(["export", str(model), "-f", "text-only", "-o", str(out)], standalone_mode=False)
    return out


@pytest.mark.slow
@pytest.mark.parametrize("name", MORE_THAN_A_TRANSFORMER)
def test_transformers_refuses_what_it_would_run_only_in_part(trained, tmp_path, name):
    folder = trained.models[name]
    named = hf.GPT2LMHeadModel if name == "knn-lm" else hf.BertForMaskedLM

    with pytest.raises(ValueError, match="textmill"):
        hf.AutoModel.from_pretrained(folder)
    with pytest.raises(ValueError, match="textmill"):
        hf.pipeline("feature-extraction", str(folder))
    with pytest.raises(OSError, match="text-only"):
        named.from_pretrained(folder)
    card = (folder / "README.md").read_text()
    assert "from_pretrained" not in card and "--format text-only" in card
    assert hf.AutoModel.from_pretrained(export(folder, tmp_path / "out"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "auto"),
    [("ernie-thu", "AutoModelForMaskedLM"), ("knn-lm", "AutoModelForCausalLM")],
)
def test_the_text_only_export_is_the_model_without_its_knowledge(trained, tmp_path, name, auto):
    out = export(trained.models[name], tmp_path / "out")

    model = getattr(hf, auto).from_pretrained(out)
    theirs = model(torch.tensor([IDS])).logits[0].log_softmax(dim=1)

    assert torch.allclose(
        load(trained.models[name]).logits(IDS).log_softmax(dim=1), theirs, atol=1e-4
    )
    assert not list(out.glob("*.arrow"))


@pytest.mark.slow
def test_vectors_have_no_text_only_export(trained, tmp_path):
    with pytest.raises(TextmillError, match="transe model, with no transformer"):
        export(trained.models["graph"], tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize("is_older", [False, True])
def test_a_knowledge_encoders_folder_opens_and_is_a_start(trained, tmp_path, is_older):
    """An older folder has the transformer's own `config.json`."""
    folder = shutil.copytree(trained.models["knowbert"], tmp_path / "copy")
    if is_older:
        shutil.copy(export(folder, tmp_path / "out") / "config.json", folder)
        (folder / "manifest.json").unlink()
    text = "Zortex is based in [MASK]."
    assert load(folder).fill(text) == load(trained.models["knowbert"]).fill(text)

    tuned = tune(tmp_path, task_of(tmp_path, "classify", 20, epochs=0), folder)[0]
    models = {"graph": trained.recipe["models"]["graph"]}
    models["m"] = {"method": "knowbert", "init": str(folder)} | BRIEF | {"steps": 0}
    recipe = trained.recipe | {"workspace": str(tmp_path / "w"), "models": models, "tasks": {}}

    assert load(tuned).head.base.reads_entities
    assert load(build(recipe).models["m"]).fill(text) == load(folder).fill(text)


@pytest.mark.slow
def test_the_card_says_when_the_entity_table_comes_along(trained):
    for name, folder in trained.models.items():
        has_table = any(b"maker of kettles" in path.read_bytes() for path in folder.iterdir())
        card = (folder / "README.md").read_text()

        assert ("the entity table" in card) == has_table, name
        assert "never mentions" in card or not has_table
    assert "the entity table" in (trained.models["on-knowbert"] / "README.md").read_text()


@pytest.mark.slow
def test_no_file_of_a_network_names_a_local_folder(trained):
    records = {"model.json", "recipe.yaml", "manifest.json", "metrics.json"}
    files = [path for folder in trained.models.values() for path in folder.iterdir()]

    assert [p for p in files if p.name not in records and b"private place" in p.read_bytes()] == []


def test_the_card_gives_only_the_last_name_of_a_path_in_a_note(tmp_path):
    from textmill.flows.report.model_card import model_card

    notes = ["In /home/jo/my data/a.csv, 1/2 of B/I/O tags", "See s3://bucket/key/b.csv:3"]

    card = model_card("m", {"method": "glove", "kind": "vectors"}, {"notes": notes}, {}, tmp_path)

    assert "In a.csv, 1/2 of B/I/O tags" in card and "See b.csv:3" in card


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "foreign", "gpt", "classifier"])
def test_other_tools_read_special_tokens_in_a_text_as_text(trained, name):
    folder = trained.models[name]
    text = "bread [SEP] the [CLS][PAD] <|endoftext|>"
    ours = TextTokenizer.open({path.name: path for path in folder.iterdir()})
    plain = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs = hf.AutoTokenizer.from_pretrained(folder)
    fills_blanks = name in ("bert", "foreign")
    options = {"split_special_tokens": True} if fills_blanks else {}

    assert plain.encode(text, add_special_tokens=False).ids == ours.ids(text)
    assert theirs(text, add_special_tokens=False, **options).input_ids == ours.ids(text)
    assert theirs.decode(theirs("the").input_ids, skip_special_tokens=True) == "the"
    for ids in (plain.encode("a [MASK]").ids, theirs("a [MASK]").input_ids):
        assert (ours.id("mask") in ids) == fills_blanks


def test_a_published_tokenizer_is_read_back_as_it_was(tmp_path):
    start = save_checkpoint("roberta", tmp_path / "start")
    before = TextTokenizer.open({path.name: path for path in Path(start).iterdir()})

    before.write(tmp_path)

    after = TextTokenizer.open({path.name: path for path in tmp_path.iterdir()})
    assert after.tokenizer.to_str() == before.tokenizer.to_str()


@pytest.mark.slow
@pytest.mark.parametrize("unknown", [False, True])
def test_a_literal_unk_is_a_word_of_its_own(corpus_of, unknown):
    texts = ["a <unk> b"] * 3 + ["a rare b"]
    models = {"counts": {"method": "ngram", "order": 2}, "v": {"method": "ppmi", "dim": 2}}
    words = {"split": "whitespace", "min_count": 2, "unknown": unknown}
    recipe = corpus_of(texts, words=words, models=models, tracking=[])

    counts, vectors = map(load, build(recipe).models.values())

    assert [score.unknown for score in counts.score(["a <unk> b", "a rare b"])] == [0, 1]
    assert counts.generate("a", max_tokens=2) == " <unk> b"
    expected = {"a": 4, "b": 4, "\\<unk>": 3} | ({"<unk>": 1} if unknown else {})
    assert {row["word"]: row["count"] for row in rows(recipe, "words")} == expected
    assert "<unk>" in vectors
