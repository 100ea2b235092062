from itertools import pairwise

import numpy as np
import pytest
import torch

from helpers import ONE_THREAD, build, small_recipe
from textmill.trainers import load
from textmill.trainers.language.networks.gpt import Gpt

pytestmark = pytest.mark.slow  # importing transformers alone takes several seconds

PROMPTS = ["bread butter and", "The anchor", "a"]
SEARCHES = [
    {},
    {"beams": 4},
    {"beams": 3, "length_penalty": 2.0},
    {"beams": 5, "length_penalty": 0.0},
]
QUICK = {"method": "gpt", "steps": 40, "batch": 8, "warmup": 3}


def assert_alike(folder, ours, prompts=PROMPTS, tokens=20):
    """Checks that transformers gives the same logits and generates the same text."""
    import transformers as hf

    is_t5 = hf.AutoConfig.from_pretrained(folder).is_encoder_decoder
    auto = hf.AutoModelForSeq2SeqLM if is_t5 else hf.AutoModelForCausalLM
    theirs, report = auto.from_pretrained(folder, output_loading_info=True)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    assert not report["missing_keys"]
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        [ids] = inputs["input_ids"].tolist()
        if not is_t5:
            assert ids == ours.tokens.prompt(prompt)
            log_probs = theirs(**inputs).logits[0].log_softmax(dim=1)
            torch.testing.assert_close(ours.logits(ids), log_probs, atol=3e-4, rtol=0)
        for search in SEARCHES:
            keys = {key.replace("beams", "num_beams"): value for key, value in search.items()}
            [written] = theirs.generate(
                **inputs, max_new_tokens=tokens, use_cache=not is_t5, **keys
            ).tolist()
            prefix_length = 1 if is_t5 else len(ids)
            new_ids = [id for id in written[prefix_length:] if id != tokenizer.eos_token_id]
            expected = tokenizer.decode(new_ids, clean_up_tokenization_spaces=False)
            assert ours.generate(prompt, max_tokens=tokens, **search).strip() == expected.strip()


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    models = {
        "gpt2": QUICK,
        "modern": QUICK | {"preset": "modern"},
        "whole": QUICK | {"tokens": "words"},
    }
    return build(
        small_recipe(tmp_path_factory.mktemp("gpt")) | {"models": models} | ONE_THREAD
    ).models


@pytest.mark.parametrize("name", ["gpt2", "modern", "whole"])
def test_transformers_reads_our_exports_alike(published, name):
    assert_alike(published[name], load(published[name]))


@pytest.mark.parametrize("name", ["gpt2", "modern"])
def test_what_transformers_saves_comes_back_whole(published, name, recipe, tmp_path):
    import transformers as hf

    folder = tmp_path / "theirs"
    config = hf.AutoConfig.from_pretrained(
        published[name], tie_word_embeddings=False, initializer_range=0.1
    )
    torch.manual_seed(0)
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    hf.AutoTokenizer.from_pretrained(published[name]).save_pretrained(folder)

    result = build(recipe | {"models": {"m": {"method": "gpt", "init": str(folder), "steps": 0}}})

    for path in (folder, result.models["m"]):
        assert_alike(path, load(result.models["m"]), PROMPTS[:1], 8)


@pytest.mark.parametrize("family", ["llama-2-older", "llama-chat"])
def test_a_llama_trains_scores_and_writes_between_its_own_start_and_end(
    family, corpus_of, tmp_path, monkeypatch
):
    import transformers as hf
    from tokenizer_files import save_tokenizer

    folder = tmp_path / "llama"
    tokenizer = hf.AutoTokenizer.from_pretrained(save_tokenizer(family, folder))
    start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
    texts = ["the heart of\nParis", "of"]
    size = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, initializer_range=0.3, **size
    )
    torch.manual_seed(0)
    hf.LlamaForCausalLM(config).save_pretrained(folder)
    rows = [[start, *tokenizer(text, add_special_tokens=False).input_ids, end] for text in texts]
    trained_pairs = set()
    forward = Gpt.forward

    def recording_forward(network, batch):
        row, slot, token, *_ = batch.targets
        trained_pairs.update(zip(batch.layout.ids[row, slot].tolist(), token.tolist(), strict=True))
        return forward(network, batch)

    monkeypatch.setattr(Gpt, "forward", recording_forward)
    model = {"method": "gpt", "init": str(folder), "steps": 1, "batch": 2, "length": 32}

    result = build(corpus_of(texts, models={"m": model}))

    assert trained_pairs == {pair for row in rows for pair in pairwise(row)}
    ours = load(result.models["m"])
    ids = torch.tensor(rows[:1])
    loss = hf.AutoModelForCausalLM.from_pretrained(result.models["m"])(ids, labels=ids).loss
    assert ours.perplexity(texts[0]) == pytest.approx(loss.exp().item(), rel=1e-4)
    assert_alike(result.models["m"], ours, texts[:1], 4)


def test_t5_writes_alike(recipe, tmp_path):
    from checkpoints import save_checkpoint

    folder = save_checkpoint("t5-gated", tmp_path / "theirs")
    result = build(recipe | {"models": {"m": {"method": "t5", "init": folder, "steps": 0}}})

    assert_alike(folder, load(result.models["m"]), PROMPTS[:2], 8)


def test_distilgpt2_is_read_and_written_alike(recipe):
    import transformers as hf

    try:
        hf.AutoConfig.from_pretrained("distilgpt2")
    except OSError:
        pytest.skip("the hub does not give distilgpt2")
    result = build(recipe | {"models": {"m": {"method": "gpt", "init": "distilgpt2", "steps": 0}}})
    ours = load(result.models["m"])
    prompts = ["The capital of France is", "Once upon a time, 日本"]

    for folder in ("distilgpt2", result.models["m"]):
        assert_alike(folder, ours, prompts, 12)
    assert not np.isin(ours.end, ours.tokens.ids("<|endoftext|>"))
