"""Checkpoints whose layers `transformers` runs, Llamas with grouped heads, and LoRA."""

import json
from pathlib import Path

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from checkpoints import (
    CAUSAL_FAMILIES,
    WRAPPED_FAMILIES,
    open_theirs,
    save_checkpoint,
    their_logits,
)
from helpers import ONE_THREAD, build, sentences, write_jsonl
from textmill.flows import refresh
from textmill.flows.commands.export import export_model
from textmill.schemas import TextmillError, extras
from textmill.trainers import load
from textmill.trainers.neural.batches import Layout

pytestmark = pytest.mark.slow
SHORT = {"batch": 4, "length": 24, "warmup": 0}
IDS = list(range(7, 27))


def log_probs(model):
    return their_logits(model, IDS).log_softmax(dim=1)


def causal_lm(folder):
    model, report = hf.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not (report["missing_keys"] or report["unexpected_keys"])
    return model


@pytest.mark.parametrize("family", WRAPPED_FAMILIES)
def test_an_encoder_has_the_logits_of_transformers_before_and_after_training(
    family, corpus_of, tmp_path
):
    start = save_checkpoint(family, tmp_path / "start")
    methods = {"same": ("roberta", 0), "spans": ("spanbert", 2), "adapted": ("adapt", 2)}
    models = {
        name: {"method": method, "init": start, "steps": steps, **SHORT}
        for name, (method, steps) in methods.items()
    }
    models["grams"] = models["spans"] | {"method": "ernie-gram", "objective": "explicit"}

    result = build(corpus_of(sentences(100), models=models))

    before = their_logits(open_theirs(start)[0], IDS)
    for name in models:
        folder = result.models[name]
        theirs, missing = open_theirs(folder)
        after = their_logits(theirs, IDS)
        assert not missing
        torch.testing.assert_close(load(folder).logits(IDS), after, atol=1e-4, rtol=0)
        if name != "adapted":  # It may add words.
            assert torch.allclose(after, before, atol=1e-5) == (name == "same")


@pytest.mark.parametrize("family", ["mpnet", "qwen"])
def test_texts_that_share_a_row_have_the_states_that_they_have_alone(family, corpus_of, tmp_path):
    method = "gpt" if family in CAUSAL_FAMILIES else "roberta"
    model = {"method": method, "init": save_checkpoint(family, tmp_path / "start"), "steps": 0}
    encoder = load(build(corpus_of(sentences(20), models={"m": model})).models["m"]).network.encoder
    texts = [IDS[:9], IDS[9:12], IDS[12:]]
    positions = Layout.of([[*range(9), *range(3)], [*range(8)]]).ids
    layout = Layout.of([texts[0] + texts[1], texts[2]])._replace(positions=positions)

    alone = torch.cat([encoder(Layout.of([text]))[0] for text in texts])

    torch.testing.assert_close(encoder(layout, layout.real), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", CAUSAL_FAMILIES)
def test_a_language_model_scores_and_writes_as_in_transformers(family, corpus_of, tmp_path):
    start = save_checkpoint(family, tmp_path / "start")
    same = {"method": "gpt", "init": start, "steps": 0, **SHORT}

    result = build(corpus_of(sentences(100), models={"same": same, "new": same | {"steps": 2}}))

    for name, folder in result.models.items():
        ours, theirs = load(folder), causal_lm(folder)
        assert bool(ours.network.model_config.wrapped) == (family != "llama-grouped")
        torch.testing.assert_close(ours.logits(IDS), log_probs(theirs), atol=1e-4, rtol=0)
        is_same = torch.allclose(log_probs(theirs), log_probs(causal_lm(start)), atol=1e-5)
        assert is_same == (name == "same")
        prompt = torch.tensor([ours.tokens.prompt("bread and")])
        [written] = theirs.generate(prompt, max_new_tokens=8, num_beams=2)
        expected = hf.AutoTokenizer.from_pretrained(folder).decode(written[prompt.shape[1] :])
        assert ours.generate("bread and", max_tokens=8, beams=2).strip() == expected.strip()


@pytest.mark.parametrize("family", ["qwen", "llama-grouped"])
def test_an_adapter_on_its_checkpoint_is_the_merged_model_even_after_a_refresh(
    family, corpus_of, tmp_path
):
    from peft import PeftModel

    start = save_checkpoint(family, tmp_path / "start")
    model = {"method": "gpt", "init": start, "lora": 2, "steps": 4, "rate": 0.01, **SHORT}
    recipe = corpus_of(sentences(100), models={"m": model}) | ONE_THREAD
    seen = [log_probs(causal_lm(start))]

    for version in (1, 2):
        folder = refresh(recipe, local=True, force=True).models["m"]
        adapter = tmp_path / f"adapter-{version}"
        export_model(str(folder), "adapter", str(adapter), force=False)

        merged = log_probs(causal_lm(folder))
        adapted = log_probs(PeftModel.from_pretrained(causal_lm(start), adapter))
        torch.testing.assert_close(adapted, merged, atol=1e-4, rtol=0)
        torch.testing.assert_close(load(folder).logits(IDS), merged, atol=1e-4, rtol=0)
        assert not torch.allclose(merged, seen[-1], atol=1e-3)
        assert str(tmp_path) not in (adapter / "adapter_config.json").read_text()
        seen.append(merged)
        more = write_jsonl(tmp_path / "more.jsonl", sentences(30, seed=5))
        recipe["corpus"]["sources"] = [recipe["corpus"]["sources"][0], str(more)]

    before, after = (load_file(Path(each, "model.safetensors")) for each in (start, folder))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if name.endswith("_proj.weight")}


@pytest.mark.parametrize(
    ("family", "config", "model", "message"),
    [
        ("mpnet", {}, {"method": "ernie-gram"}, "Set objective to explicit"),
        ("mpnet", {}, {"method": "gpt"}, "is no language model"),
        ("mpnet", {"model_type": "vit"}, {"method": "roberta"}, "neither a masked nor a causal"),
        ("mpnet", {"model_type": "acme"}, {"method": "roberta"}, "neither a masked nor a causal"),
        ("mpnet", {"hidden_size": 64}, {"method": "roberta"}, "cannot be read"),
        ("mpnet", {"hidden_size": "x"}, {"method": "roberta"}, "cannot be read"),
        ("mpnet", {"num_hidden_layers": 4}, {"method": "roberta"}, "lacks 16 of the tensors"),
        (
            "llama-grouped",
            {"model_type": "granite", "logits_scaling": 4.0},
            {"method": "gpt"},
            "head is of a kind",
        ),
    ],
)
def test_what_cannot_be_run_is_refused(family, config, model, message, corpus_of, tmp_path):
    path = Path(save_checkpoint(family, tmp_path / "start"), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | config))

    with pytest.raises(TextmillError, match=message):
        build(corpus_of(sentences(20), models={"m": model | {"init": str(path.parent)}}))


def test_the_extra_is_named_if_it_is_missing(corpus_of, tmp_path, monkeypatch):
    model = {"method": "gpt", "init": save_checkpoint("qwen", tmp_path / "start")}
    monkeypatch.setattr(extras, "find_spec", lambda module: None)

    with pytest.raises(TextmillError, match=r"a kind of qwen3, needs .*\[transformers\]"):
        build(corpus_of(sentences(20), models={"m": model}))
