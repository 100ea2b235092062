import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM, AutoTokenizer

from helpers import build, history, rows
from networks import batch_with
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.encoders.spanbert import SpanBert, boundary_targets
from textmill.trainers.neural.batches import Layout
from textmill.trainers.neural.transformer.model_config import ModelConfig


@pytest.fixture
def model():
    torch.manual_seed(0)
    return SpanBert(ModelConfig(2, 16, 2, 50, 40)).eval()


def test_the_first_losses_are_near_the_log_of_the_vocabulary(built):
    for term in ("mlm", "sbo"):
        first = history(built[1], "encoder", f"train/{term}")[0]
        assert first == pytest.approx(math.log(300), abs=0.15)


def test_spans_at_an_edge_and_late_tokens_have_no_boundary_target():
    batch = batch_with([(0, 1, 3), (0, 5, 25), (1, 2, 4), (1, 7, 9)], [30, 10])

    targets = boundary_targets(batch)

    expected = [(0, at) for at in range(5, 20)] + [(1, 2), (1, 3)]
    assert list(zip(targets.row, targets.slot, strict=True)) == expected


def test_a_span_beside_the_sep_of_a_pair_has_no_boundary_target():
    batch = batch_with([(0, 2, 3), (0, 4, 6), (0, 7, 8), (0, 9, 10)], [12])
    layout = batch.layout._replace(segments=np.array([[0] * 7 + [1] * 5]))

    assert boundary_targets(batch._replace(layout=layout)).slot.tolist() == [2, 9]


def test_both_losses_follow_the_paper(model):
    batch = batch_with([(0, 3, 6), (1, 2, 3)], [12, 7])
    embeddings = model.encoder.tokens.weight
    sbo = model.boundary
    expected = {"mlm": 0, "sbo": 0}
    for row, at, token, start, end, *_ in zip(*batch.targets, strict=True):
        # One unpadded row at a time, with every position computed.
        [x] = model.encoder(
            Layout.of([batch.layout.ids[row, : batch.layout.lengths[row]].tolist()])
        )
        h = torch.cat([x[start - 1], x[end], sbo.offset.weight[at - start]])
        y = sbo.head.norm(F.gelu(sbo.head.dense(sbo.mix[2](F.gelu(sbo.mix[0](h))))))
        expected["sbo"] -= (embeddings @ y + sbo.head.bias).log_softmax(0)[token]
        expected["mlm"] -= model.logits(x[at]).log_softmax(0)[token]

    torch.testing.assert_close(model(batch), expected)
    assert model.counts(batch) == {"mlm": 4, "sbo": 4}


def test_the_boundary_loss_reads_only_the_two_neighbours(model):
    x = torch.randn(1, 12, 16, requires_grad=True)
    states = SimpleNamespace(at=lambda rows, positions: x[rows, positions])
    targets = boundary_targets(batch_with([(0, 3, 6)], [12]))

    model.boundary(states, targets, model.encoder.tokens.weight).backward()

    assert x.grad[0].any(dim=1).nonzero().flatten().tolist() == [2, 6]


def test_only_the_states_that_were_asked_for_can_be_read(model):
    batch = batch_with([(0, 3, 6)], [12])
    rows, slots = np.array([0, 0]), np.array([9, 3])

    _, with_extra = model.losses(batch, (rows, slots))
    _, masked_only = model.losses(batch)

    torch.testing.assert_close(with_extra.at(rows, slots), model.read(batch.layout)[rows, slots])
    with pytest.raises(ValueError, match="not computed"):
        masked_only.at(rows, slots)


def test_attention_is_the_same_on_the_path_that_drops_out(model):
    batch = batch_with([(0, 3, 6), (1, 2, 3)], [12, 7])
    expected = model(batch)
    for block in model.encoder.blocks:
        block.attention.dropout.dropped_values = 1
        block.attention.dropout.forward = lambda x: x

    torch.testing.assert_close(model.train()(batch), expected)


def test_transformers_gives_the_same_ids_and_logits(built):
    recipe, result = built
    folder = result.models["encoder"]
    theirs, report = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ours = load(folder)
    assert not any(report.values())
    for row in rows(recipe, "shards")[:50]:
        assert tokenizer(row["text"], add_special_tokens=False).input_ids == row["tokens"]

    inputs = tokenizer("bread [MASK] and Né", return_tensors="pt")
    logits = theirs(**inputs).logits[0]

    torch.testing.assert_close(ours.logits(inputs.input_ids[0].tolist()), logits, atol=1e-5, rtol=0)
    [best] = ours.fill("bread [MASK] and Né", 3)
    expected = logits[inputs.input_ids[0] == tokenizer.mask_token_id][0].softmax(0).topk(3)
    assert [token for token, _ in best] == [tokenizer.decode([id]) for id in expected.indices]
    assert [probability for _, probability in best] == pytest.approx(
        expected.values.tolist(), rel=1e-4
    )
    assert "boundary.offset.weight" in load_file(folder / "heads.safetensors")


@pytest.mark.parametrize(("text", "message"), [("a", "Put .MASK."), ("[MASK]" * 30, "reads 24")])
def test_fill_refuses_what_it_cannot_answer(built, text, message):
    with pytest.raises(TextmillError, match=message):
        load(built[1].models["encoder"]).fill(text)


def test_a_corpus_too_small_to_hold_text_out_still_trains(corpus_of):
    result = build(corpus_of(["Hi"], models={"e": {"method": "spanbert", "steps": 2}}))

    # Two steps of 32 rows each read the text's one token.
    note = "Training read 64 tokens, which is 64.0 times the training text."
    assert result.metrics["e"] == {"steps": 2, "notes": [note]}
    assert len(load(result.models["e"]).fill("[MASK]")[0]) == 5
