"""The example's units are x1, x2 x3, x4, x5 and x6. The second and the fourth are picked."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from networks import LEXICON, Counting, batch_with, config_of
from textmill.schemas.arrow.tables import EditKind
from textmill.schemas.methods import encoders
from textmill.trainers.encoders.ernie_gram import ErnieGram
from textmill.trainers.encoders.masked_lm import MaskedLM
from textmill.trainers.encoders.queries import with_queries
from textmill.trainers.neural.batches import Batch, Layout, Targets
from textmill.trainers.neural.transformer.initialisation import initialise
from textmill.trainers.neural.transformer.model import Stack, Transformer
from textmill.transforms.text.kernels.arrays import Ragged

M = 3  # [MASK]
X1, X2, X3, X4, X5, X6 = range(11, 17)
Y2 = 8  # the lexicon's id for x2 x3
TARGETS = [(0, 1, X2, 1, 2, 0, 0, Y2), (0, 1, X3, 1, 2, 1, 0, Y2), (0, 3, X5, 3, 4, 0, 0, -1)]
EXAMPLE = Batch(Layout.of([[X1, M, X4, M, X6]]), Targets(*np.array(TARGETS).T.copy()))


def model_of(lexicon=LEXICON, positions="learned+relative", **settings):
    torch.manual_seed(0)
    return ErnieGram(
        config_of(0, positions=positions), lexicon, encoders.ErnieGramSettings(**settings)
    )


def seen_by_each_token(layout):
    """[query, key]: whether the query's state after one layer depends on the key's input."""
    stack = Stack(replace(config_of(0), layers=1))
    x = torch.randn(*layout.ids.shape, stack.model_config.width)
    gradients = torch.autograd.functional.jacobian(lambda x: stack.read(x, layout)[0, :, 0], x)
    return gradients[:, 0].any(dim=2).int()


def test_the_examples_mask_has_43_ones():
    layout, query_slots = with_queries(EXAMPLE)

    context = [[1, 1, 1, 1, 1, 0, 0, 0]] * 5
    queries = [[1, 1, 1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 1, 0, 1, 0], [1, 1, 1, 1, 1, 0, 0, 1]]
    assert seen_by_each_token(layout).tolist() == context + queries
    assert seen_by_each_token(layout).sum() == 43
    assert (layout.positions[0] + 1).tolist() == [1, 2, 3, 4, 5, 2, 2, 4]
    assert query_slots.tolist() == [5, 6, 7]


@pytest.mark.parametrize("positions", ["learned", "learned+relative", "rotary"])
@pytest.mark.parametrize("deleted", range(3))
def test_deleting_a_query_changes_no_other_output(positions, deleted):
    torch.manual_seed(0)
    encoder = Transformer(config_of(0, positions=positions))
    fewer = EXAMPLE._replace(targets=EXAMPLE.targets.where(np.arange(3) != deleted))

    [whole], [rest] = (encoder(with_queries(batch)[0]) for batch in (EXAMPLE, fewer))

    torch.testing.assert_close(rest, whole[np.arange(8) != 5 + deleted])
    torch.testing.assert_close(encoder(EXAMPLE.layout)[0], whole[:5])


def test_the_comprehensive_losses_follow_the_definition():
    model = model_of(sampled=0)
    encoder = model.encoder
    layout, _ = with_queries(EXAMPLE)
    x = encoder.tokens.weight[[X1, M, X4, M, X6, M, M, M]].clone()
    x[5:] += model.queries.weight[[0, 1, 0]]
    [states] = encoder.read(encoder.place(x[None], layout), layout)
    joint = torch.cat([encoder.tokens.weight, model.ngrams.rows.weight])
    units = (model.head.transform(states) @ joint.T).log_softmax(-1)
    tokens = model.logits(states).log_softmax(-1)

    expected = {
        "units": -units[1, 64 + Y2] - units[3, X5],
        "tokens": -tokens[5, X2] - tokens[6, X3] - tokens[7, X5],
    }

    torch.testing.assert_close(model(EXAMPLE), expected)
    assert model.counts(EXAMPLE) == {"units": 2, "tokens": 3}


def test_with_an_empty_lexicon_explicit_is_contiguous():
    empty = Ragged(np.zeros(1, np.int64), np.zeros(0, np.uint32))
    explicit = model_of(empty, objective="explicit", sampled=0)
    contiguous = MaskedLM(explicit.encoder.model_config)
    contiguous.load_state_dict(explicit.state_dict(), strict=False)
    batch = batch_with([(0, 2, 3), (0, 3, 4), (1, 5, 6)], [9, 7])

    torch.testing.assert_close(explicit(batch)["units"], contiguous(batch)["mlm"])


def test_the_first_loss_is_that_of_guessing():
    model = model_of(detection_weight=7)
    initialise(model)
    batch = Counting("ernie-gram").batch(range(64))

    sums = model(batch)
    counts = model.counts(batch)

    loss = sum(weight * sums[term].item() / counts[term] for term, weight in model.terms.items())
    assert loss == pytest.approx(2 * math.log(64 + 60) + math.log(64) + 7 * math.log(2), abs=0.4)


def test_the_main_losses_send_no_gradient_to_the_generator():
    model = model_of()
    losses = model(Counting("ernie-gram").batch(range(4)))

    (losses["units"] + losses["tokens"] + losses["rtd"]).backward()

    assert all(weight.grad is None for weight in model.generator.parameters())
    assert model.ngrams.rows.weight.grad.any()


@pytest.mark.parametrize(("drawn", "replaced"), [(Y2, 1), (Y2 + 1, 2)])
def test_the_main_model_reads_the_samples_and_a_true_one_counts_as_original(drawn, replaced):
    model = model_of()
    seen = []
    model.ngrams.bias.data[drawn] = 1e4
    model.encoder.place = lambda x, layout: seen.append(x) or x
    targets = EXAMPLE.targets._replace(kind=np.full(3, EditKind.SAMPLE))

    losses = model(EXAMPLE._replace(targets=targets))

    generators, main = (x[0, [1, 3]] for x in seen)
    assert (generators == model.encoder.tokens.weight[M]).all()
    assert (main == model.ngrams.rows.weight[drawn]).all()
    assert losses["replaced"] == replaced
