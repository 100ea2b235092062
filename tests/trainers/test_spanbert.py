import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, AutoTokenizer

from helpers import build, history, rows
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.encoders.spanbert import SpanBert, boundary_targets
from textmill.trainers.neural.examples import Batch, Targets
from textmill.trainers.neural.initialisation import initialise
from textmill.trainers.neural.transformer import Shape, Transformer


def batch_with(spans, lengths):
    """`spans` are (row, start, end)."""
    ids = np.random.default_rng(0).integers(4, 50, (len(lengths), max(lengths)))
    targets = [(row, at, ids[row, at], a, b) for row, a, b in spans for at in range(a, b)]
    return Batch(ids, np.array(lengths), Targets(*np.array(targets).T.copy()))


@pytest.fixture
def model():
    torch.manual_seed(0)
    return SpanBert(Shape(2, 16, 2, 50, 40)).eval()


def test_the_first_losses_are_near_the_log_of_the_vocabulary(built):
    for term in ("mlm", "sbo"):
        first = history(built[1], "encoder", f"train/{term}")[0]
        assert first == pytest.approx(math.log(300), abs=0.15)


def test_spans_at_an_edge_and_late_tokens_have_no_boundary_target():
    batch = batch_with([(0, 1, 3), (0, 5, 25), (1, 2, 4), (1, 7, 9)], [30, 10])

    inner = boundary_targets(batch)

    expected = [(0, at) for at in range(5, 20)] + [(1, 2), (1, 3)]
    assert list(zip(inner.row, inner.position, strict=True)) == expected


def test_both_losses_follow_the_paper(model):
    batch = batch_with([(0, 3, 6), (1, 2, 3)], [12, 7])
    embeddings, sbo = model.encoder.tokens.weight, model.boundary
    expected = {"mlm": 0, "sbo": 0}
    for row, at, token, start, end in zip(*batch.targets, strict=True):
        # One unpadded row at a time, with every position computed.
        ids = torch.from_numpy(batch.ids[row : row + 1, : batch.lengths[row]])
        x = model.encoder(ids, torch.tensor([ids.shape[1]]), torch.ones_like(ids, dtype=torch.bool))
        h = torch.cat([x[start - 1], x[end], sbo.offset.weight[at - start]])
        y = sbo.head.norm(F.gelu(sbo.head.dense(sbo.mix[2](F.gelu(sbo.mix[0](h))))))
        expected["sbo"] -= (embeddings @ y + sbo.head.bias).log_softmax(0)[token]
        expected["mlm"] -= model.logits(x[at]).log_softmax(0)[token]

    torch.testing.assert_close(model(batch), expected)
    assert model.counts(batch) == {"mlm": 4, "sbo": 4}


def test_the_boundary_loss_reads_only_the_two_neighbours(model):
    x = torch.randn(1, 12, 16, requires_grad=True)
    states = SimpleNamespace(at=lambda rows, positions: x[rows, positions])
    inner = boundary_targets(batch_with([(0, 3, 6)], [12]))

    model.boundary(states, inner, model.encoder.tokens.weight).backward()

    assert x.grad[0].any(dim=1).nonzero().flatten().tolist() == [2, 6]


def test_attention_is_the_same_on_the_path_that_drops_out(model):
    batch = batch_with([(0, 3, 6), (1, 2, 3)], [12, 7])
    expected = model(batch)
    for block in model.encoder.blocks:
        block.dropout.dropped, block.dropout.forward = 1, lambda x: x

    torch.testing.assert_close(model.train()(batch), expected)


def test_heads_start_out_looking_at_their_neighbours():
    torch.manual_seed(0)
    initialise(encoder := Transformer(Shape(1, 256, 4, 50, 512)))
    x = encoder.norm(encoder.tokens(torch.randint(50, (512,))) + encoder.positions.weight)
    queries, keys, _ = encoder.blocks[0].qkv(x).view(512, 3, 4, 64).permute(1, 2, 0, 3)

    offsets = (queries @ keys.mT).argmax(dim=-1) - torch.arange(512)

    assert offsets.median(dim=1).values.tolist() == [-1, 1, -2, 2]


def test_transformers_gives_the_same_ids_and_logits(built):
    recipe, result = built
    folder = result.models["encoder"]
    theirs, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    tokenizer, ours = AutoTokenizer.from_pretrained(folder), load(folder)
    assert not any(report.values())
    for row in rows(recipe, "shards")[:50]:
        assert tokenizer(row["text"], add_special_tokens=False).input_ids == row["tokens"]

    inputs = tokenizer("bread [MASK] and Né", return_tensors="pt")
    logits = theirs(**inputs).logits[0]

    torch.testing.assert_close(ours.logits(inputs.input_ids[0].tolist()), logits, atol=1e-5, rtol=0)
    [best] = ours.fill("bread [MASK] and Né", 3)
    expected = logits[inputs.input_ids[0] == tokenizer.mask_token_id][0].softmax(0).topk(3)
    assert [token for token, _ in best] == [tokenizer.decode([id]) for id in expected.indices]
    assert [chance for _, chance in best] == pytest.approx(expected.values.tolist(), rel=1e-4)
    assert "boundary.offset.weight" in load_file(folder / "heads.safetensors")


@pytest.mark.parametrize(("text", "message"), [("a", "Put .MASK."), ("[MASK]" * 30, "reads 24")])
def test_fill_refuses_what_it_cannot_answer(built, text, message):
    with pytest.raises(TextmillError, match=message):
        load(built[1].models["encoder"]).fill(text)


def test_it_learns_from_context_and_the_control_shows_it(corpus_of):
    """Each letter is followed by the next, so a neighbour tells what frequency cannot."""
    alphabet, random = [*"abcdefghijklmnopqrst"] * 2, np.random.default_rng(0)
    texts = [
        " ".join(["go", *alphabet[a : a + n]]) for a, n in random.integers((0, 8), 20, (600, 2))
    ]
    model = {"method": "spanbert", "steps": 120, "batch": 16, "length": 24, "warmup": 10}

    result = build(corpus_of(texts, models={"e": model}), "corpus.validation=0.2")

    words = result.metrics["e"]["whole_words"]
    assert words["frequency"] == pytest.approx(math.log(21), abs=0.1)
    assert max(words["mlm"], words["sbo"]) < words["frequency"] - 1
    assert words["other_context"] > words["frequency"]


def test_a_corpus_too_small_to_hold_text_out_still_trains(corpus_of):
    result = build(corpus_of(["Hi"], models={"e": {"method": "spanbert", "steps": 2}}))

    assert result.metrics["e"] == {"steps": 2}
    assert len(load(result.models["e"]).fill("[MASK]")[0]) == 5
