from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers as hf
from tokenizer_files import save_tokenizer

from checkpoints import save_checkpoint
from helpers import ONE_THREAD, build, small_recipe
from textmill.schemas.errors import TextmillError
from textmill.trainers import load
from textmill.trainers.language.networks.gpt import Gpt

PROMPTS = ["bread butter and", "The anchor", "a"]
WAYS = [{}, {"beams": 4}, {"beams": 3, "length_penalty": 2.0}, {"beams": 5, "length_penalty": 0.0}]
QUICK = {"method": "gpt", "steps": 40, "batch": 8, "warmup": 3}


def assert_alike(folder, ours, prompts=PROMPTS, tokens=20):
    is_t5 = hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto = hf.AutoModelForSeq2SeqLM if is_t5 else hf.AutoModelForCausalLM
    theirs, report = auto.from_pretrained(folder, output_loading_info=True)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    assert not report["missing_keys"]
    for prompt in prompts:
        given = tokenizer(prompt, return_tensors="pt")
        [ids] = given["input_ids"].tolist()
        if not is_t5:
            assert ids == ours.tokens.prompt(prompt)
            logs = theirs(**given).logits[0].log_softmax(dim=1)
            torch.testing.assert_close(ours.logits(ids), logs, atol=3e-4, rtol=0)
        for way in WAYS:
            keys = {key.replace("beams", "num_beams"): value for key, value in way.items()}
            [written] = theirs.generate(
                **given, max_new_tokens=tokens, use_cache=not is_t5, **keys
            ).tolist()
            own = [id for id in written[1 if is_t5 else len(ids) :] if id != tokenizer.eos_token_id]
            expected = tokenizer.decode(own, clean_up_tokenization_spaces=False)
            assert ours.generate(prompt, max_tokens=tokens, **way).strip() == expected.strip()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    models = {
        "gpt2": QUICK,
        "modern": QUICK | {"preset": "modern"},
        "whole": QUICK | {"tokens": "words"},
    }
    return build(
        small_recipe(tmp_path_factory.mktemp("gpt")) | {"models": models} | ONE_THREAD
    ).models


@pytest.mark.parametrize("name", ["gpt2", "modern", "whole"])
def test_transformers_reads_our_exports_alike(made, name):
    assert_alike(made[name], load(made[name]))


@pytest.mark.parametrize("name", ["gpt2", "modern"])
def test_what_transformers_saves_comes_back_whole(made, name, recipe, tmp_path):
    config = hf.AutoConfig.from_pretrained(
        made[name], tie_word_embeddings=False, initializer_range=0.1
    )
    torch.manual_seed(0)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder := tmp_path / "theirs")
    hf.AutoTokenizer.from_pretrained(made[name]).save_pretrained(folder)

    result = build(recipe | {"models": {"m": {"method": "gpt", "init": str(folder), "steps": 0}}})

    for each in (folder, result.models["m"]):
        assert_alike(each, load(result.models["m"]), PROMPTS[:1], 8)


@pytest.mark.parametrize("family", ["llama-2-older", "llama-chat"])
def test_a_llama_trains_scores_and_writes_between_its_own_start_and_end(
    family, corpus_of, tmp_path, monkeypatch
):
    tokenizer = hf.AutoTokenizer.from_pretrained(save_tokenizer(family, folder := tmp_path / "s"))
    start, end, texts = (
        tokenizer.bos_token_id,
        tokenizer.eos_token_id,
        ["the heart of\nParis", "of"],
    )
    size = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.3, **size
    )
    torch.manual_seed(0)
    hf.LlamaForCausalLM(config).save_pretrained(folder)
    rows = [[start, *tokenizer(text, add_special_tokens=False).input_ids, end] for text in texts]
    taught, forward = set(), Gpt.forward

    def noting(network, batch):
        row, slot, token, *_ = batch.targets
        taught.update(zip(batch.layout.ids[row, slot].tolist(), token.tolist(), strict=True))
        return forward(network, batch)

    monkeypatch.setattr(Gpt, "forward", noting)
    model = {"method": "gpt", "init": str(folder), "steps": 1, "batch": 2, "length": 32}

    result = build(corpus_of(texts, models={"m": model}))

    assert taught == {pair for row in rows for pair in pairwise(row)}
    ours, ids = load(result.models["m"]), torch.tensor(rows[:1])
    loss = hf.AutoModelForCausalLM.from_pretrained(result.models["m"])(ids, labels=ids).loss
    assert ours.perplexity(texts[0]) == pytest.approx(loss.exp().item(), rel=1e-4)
    assert_alike(result.models["m"], ours, texts[:1], 4)


def test_a_llama_with_shared_keys_is_refused(recipe, tmp_path):
    hf.LlamaConfig(num_key_value_heads=8).save_pretrained(tmp_path / "theirs")

    with pytest.raises(TextmillError, match="num_key_value_heads is 8"):
        build(recipe | {"models": {"m": {"method": "gpt", "init": str(tmp_path / "theirs")}}})


def test_t5_writes_alike(recipe, tmp_path):
    folder = save_checkpoint("t5-gated", tmp_path / "theirs")
    result = build(recipe | {"models": {"m": {"method": "t5", "init": folder, "steps": 0}}})

    assert_alike(folder, load(result.models["m"]), PROMPTS[:2], 8)


@pytest.mark.slow
def test_distilgpt2_is_read_and_written_alike(recipe):
    try:
        hf.AutoConfig.from_pretrained("distilgpt2")
    except OSError:
        pytest.skip("the hub does not give distilgpt2")
    result = build(recipe | {"models": {"m": {"method": "gpt", "init": "distilgpt2", "steps": 0}}})
    ours, prompts = load(result.models["m"]), ["The capital of France is", "Once upon a time, 日本"]

    for folder in ("distilgpt2", result.models["m"]):
        assert_alike(folder, ours, prompts, 12)
    assert not np.isin(ours.end, ours.tokens.ids("<|endoftext|>"))
