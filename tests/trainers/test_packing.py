"""Texts that share a row get the states that they have alone."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from textmill.trainers.neural.batches import Layout
from textmill.trainers.neural.packing import Packing
from textmill.trainers.neural.transformer.model import Transformer
from textmill.trainers.neural.transformer.model_config import ModelConfig

texts_of_ids = st.lists(st.lists(st.integers(0, 19), min_size=1, max_size=12), min_size=1)


@pytest.mark.parametrize("positions", ["learned", "rotary", "relative", "sinusoidal"])
@given(texts_of_ids)
@settings(derandomize=True, deadline=None, max_examples=15)
def test_packing_changes_no_state(positions, texts):
    torch.manual_seed(0)
    sizes = dict(vocabulary=20, length=12, layers=2, width=8, heads=2, inner=16)
    encoder = Transformer(ModelConfig(**sizes, positions=positions)).eval()
    packing = Packing.of(Layout.of(texts))

    states = packing.unpack(encoder(packing.layout))

    for text, packed in zip(texts, states, strict=True):
        [alone] = encoder(Layout.of([text]))
        torch.testing.assert_close(packed[: len(text)], alone, atol=1e-4, rtol=0)


def test_little_of_packed_queries_is_padding():
    lengths = np.random.default_rng(0).lognormal(2.4, 0.6, 64).clip(3, 40).astype(int)

    layout = Packing.of(Layout.of([[1] * length for length in lengths])).layout

    assert layout.lengths.sum() == lengths.sum() > 0.95 * layout.ids.size
