"""The layers compute no padding, and give each text the states that it has alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from networks import OBJECTIVES, Counting
from textmill.trainers.neural import noise
from textmill.trainers.neural.batches import Layout
from textmill.trainers.neural.transformer import packing
from textmill.trainers.neural.transformer.blocks import TransformerBlock
from textmill.trainers.neural.transformer.model import Transformer
from textmill.trainers.neural.transformer.model_config import ModelConfig

ARCHITECTURES = [
    *({"positions": name} for name in ("learned", "rotary", "relative", "sinusoidal")),
    {"positions": "rotary", "windows": (2, 0), "norm_first": True},
    {"positions": "rotary", "causal": True, "key_heads": 1},
]
texts_of_ids = st.lists(st.integers(0, 19), min_size=1, max_size=12)
rows_of_texts = st.lists(st.lists(texts_of_ids, min_size=1, max_size=3), min_size=1, max_size=5)


@pytest.fixture(autouse=True, scope="module")
def many_groups():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "MIN_SAVING_ON_CPU", 1)
        yield


def encoder_of(**architecture):
    torch.manual_seed(0)
    return Transformer(ModelConfig(2, 8, 2, vocabulary=20, length=12, inner=16, **architecture))


def layout_of(rows):
    layout = Layout.of([[token for text in row for token in text] for row in rows])
    positions = Layout.of([[at for text in row for at in range(len(text))] for row in rows]).ids
    return layout._replace(positions=positions)


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=str)
@given(rows_of_texts)
@settings(derandomize=True, deadline=None, max_examples=15)
def test_a_text_has_the_states_that_it_has_alone(architecture, rows):
    encoder, layout = encoder_of(**architecture), layout_of(rows)
    selected = layout.real & (layout.ids % 3 == 0)
    alone = torch.cat([encoder(Layout.of([text]))[0] for row in rows for text in row])

    torch.testing.assert_close(encoder(layout)[layout.real], alone, atol=1e-4, rtol=0)
    expected = alone[selected[layout.real]]
    torch.testing.assert_close(encoder(layout, selected), expected, atol=1e-4, rtol=0)


@given(rows_of_texts)
@settings(derandomize=True, deadline=None, max_examples=15)
def test_a_row_drops_the_same_units_in_any_batch(rows):
    encoder = encoder_of(dropout=0.3)

    def states_of(numbers):
        layout = layout_of([rows[number] for number in numbers])
        with noise.using_randomness(noise.StepRandomness.of(encoder, 0, 1, numbers)):
            return encoder(layout)[layout.real]

    alone = torch.cat([states_of([number]) for number in range(len(rows))])
    torch.testing.assert_close(states_of(range(len(rows))), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["bert", "spanbert", "t5", "linformer", "bigbird"])
def test_a_layer_gets_no_padding(method):
    objective, batch = OBJECTIVES[method](0.0), Counting(method).batch(range(5))
    seen = []
    for block in objective.encoder.modules():
        if isinstance(block, TransformerBlock):
            block.qkv.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))

    objective(batch)

    assert set(seen) == {batch.layout.lengths.sum()} != {batch.layout.ids.size}


def test_attention_pads_short_texts_little():
    lengths = np.random.default_rng(0).lognormal(3.8, 0.6, 64).clip(3, 512).astype(int)

    texts = packing.Texts.of(Layout.of([[1] * length for length in lengths]), torch.device("cpu"))

    pairs = sum(len(group) * lengths[group].max() ** 2 for group in texts.groups)
    assert sorted(np.concatenate(texts.groups)) == list(range(64))
    assert pairs < (lengths**2).sum() / packing.LENGTH_RATIO**2
