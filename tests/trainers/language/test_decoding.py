from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax

from helpers import tokens_of
from textmill.schemas.errors import TextmillError
from textmill.schemas.methods.language import DecodingSettings
from textmill.trainers.language.decoding import repeats, shaped, spelled, write

CHANCES = np.array([0.15, 0.5, 0.05, 0.3])


def chain_of(seed):
    """A table of log probabilities by the last token, and its reader. 0 ends a text."""
    table = log_softmax(2 * np.random.default_rng(seed).normal(size=(4, 4)), axis=1)
    return table, lambda _, ids: table[ids[:, -1]]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"top_p": 0.7}, [0, 0.625, 0, 0.375]),
        ({"top_p": 0.8}, [0, 0.625, 0, 0.375]),
        ({"top_p": 1}, CHANCES),
        ({"top_k": 3}, np.array([0.15, 0.5, 0, 0.3]) / 0.95),
        ({"top_k": 9}, CHANCES),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, CHANCES**2 / (CHANCES**2).sum()),
        ({"temperature": 1e-9}, [0, 1, 0, 0]),
    ],
)
def test_what_is_sampled_from(how, expected):
    assert shaped(np.log(CHANCES), DecodingSettings(**how)) == pytest.approx(expected)


def test_samples_follow_the_probabilities_and_the_seed():
    def sample(seed):
        how = DecodingSettings(temperature=1, seed=seed, max_tokens=4000)
        return [*write(lambda *_: np.log(CHANCES)[None], [0], how, -1)]

    counts = Counter(sample(1))

    assert [counts[token] / 4000 for token in range(4)] == pytest.approx(CHANCES, abs=0.025)
    assert sample(1) == sample(1) != sample(2)


@given(st.integers(0, 999))
def test_top_1_and_no_temperature_are_greedy(seed):
    _, read = chain_of(seed)
    ways = ({}, {"top_k": 1}, {"temperature": 0}, {"top_p": 1e-6})

    assert (
        len({tuple(write(read, [1], DecodingSettings(max_tokens=6, **how), 0)) for how in ways})
        == 1
    )


@given(st.integers(0, 999), st.sampled_from([0, 1, 2]))
def test_a_wide_beam_finds_the_best_text(seed, penalty):
    table, read = chain_of(seed)
    texts = [(*text, 0) for size in range(4) for text in product((1, 2, 3), repeat=size)]

    def score(text):
        return table[[1, *text[:-1]], text].sum() / len(text) ** penalty

    found = [
        *write(read, [1], DecodingSettings(max_tokens=4, beams=200, length_penalty=penalty), 0)
    ]

    best = max(map(score, [*texts, *product((1, 2, 3), repeat=4)]))
    assert score([*found, 0][:4]) == pytest.approx(best)


def test_repeated_4grams():
    assert repeats(np.array([[1, 2, 3, 4, 1, 2, 3, 4, 1, 9]])).tolist() == [[0, 0, 0, 0, 1, 1, 0]]


def test_no_piece_of_a_stream_ends_amid_a_character(built):
    tokens, text = tokens_of(built[0]), " the 日本 😀é"

    assert [*spelled(tokens, iter(tokens.ids(text)), False)][-5:] == [*"日本 😀é"]
    assert "".join(spelled(tokens, iter(tokens.ids(text)), True)) == text[1:]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"top_p": 2}, "top_p"),
        ({"beams": 2, "top_k": 2}, "does not sample"),
        ({"topk": 2}, "top_k"),
    ],
)
def test_bad_settings_are_named(how, message):
    with pytest.raises(TextmillError, match=message):
        DecodingSettings.checked(how)
