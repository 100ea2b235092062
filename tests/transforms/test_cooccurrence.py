from collections import Counter
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, manifest, rows, sentences
from textmill.schemas import Cooccurrence
from textmill.transforms.corpus import parsing
from textmill.transforms.text.words import cooccurrence as pairs
from textmill.transforms.words import cooccurrence


def counts_by_definition(lines, window):
    counts = Counter()
    for words in lines:
        for i, j in permutations(range(len(words)), 2):
            if abs(i - j) <= window:
                counts[words[i], words[j]] += Fraction(1, abs(i - j))
    return counts


def stored_weights(recipe):
    stored = rows(recipe, "cooccurrence")
    assert len(stored) == manifest(recipe, "cooccurrence").counters["cells"]
    return {(row["word"], row["context"]): row["weight"] for row in stored}


def count(lines, start, end, window):
    ids = np.array([pairs.END, *(id for line in lines for id in [*line, pairs.END])], np.int32)
    ids.flags.writeable = False
    return pairs.count_rows(ids, start, end, pairs.weights_of(Cooccurrence(window=window))[0], 1)


def cells(counted, window):
    words = np.repeat(counted.words, np.diff(counted.offsets))
    triples = zip(words.tolist(), counted.contexts.tolist(), counted.weights.tolist(), strict=True)
    unit = pairs.weights_of(Cooccurrence(window=window))[1]
    return [((w, c), Fraction(weight, unit)) for w, c, weight in triples]


ids = st.sampled_from([0, 1, 2, 63, 64, 4095, 4096, 70_000])
texts = st.lists(st.lists(ids, max_size=30), max_size=4)


@settings(max_examples=40)
@given(first=texts, second=texts, window=st.integers(1, 22), start=ids)
def test_rows_are_exact_sorted_and_add_up(first, second, window, start):
    counts = [count(first, 0, 64, window), count(first, 64, 70_001, window)]
    counted = pairs.sum_rows([*counts, count(second, start, 70_001, window)], start, 70_001)

    expected = counts_by_definition(first + second, window).items()
    assert cells(counted, window) == sorted(c for c in expected if c[0][0] >= max(start, c[0][1]))


def test_a_wide_window_is_right_to_eight_digits():
    lines = [[0, 1, 2] * 30]
    expected = counts_by_definition(lines, 50)

    for cell, weight in cells(count(lines, 0, 3, 50), 50):
        assert float(weight) == pytest.approx(float(expected[cell]), rel=1e-8)


def test_the_worked_example(corpus_of):
    recipe = corpus_of(["a b a"], models={"m": {"method": "glove", "window": 2}})
    build(recipe, stage="cooccurrence")

    assert stored_weights(recipe) == {("a", "b"): 2, ("b", "a"): 2, ("a", "a"): 1}


@pytest.mark.parametrize("scale", [300, pytest.param(1500, marks=pytest.mark.slow), 10**6])
def test_the_stage_matches_the_definition_however_it_is_cut(corpus_of, monkeypatch, scale):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 2 * scale)
    monkeypatch.setattr(cooccurrence, "GROUP_WORDS", scale)
    monkeypatch.setattr(pairs, "RANGE_WORDS", scale)
    monkeypatch.setattr(pairs, "SUM_CELLS", scale)
    texts = [
        t.replace(" and ", f" rare{n} ", 1).replace(" the ", "\n")
        for n, t in enumerate(sentences(90))
    ]
    build(recipe := corpus_of(texts, words={"min_count": 2}), stage="cooccurrence")

    known = {row["word"] for row in rows(recipe, "words")}
    lines = "\n".join(texts).replace(".", "").split("\n")
    expected = counts_by_definition([[w for w in line.split() if w in known] for line in lines], 10)
    assert stored_weights(recipe) == {cell: float(weight) for cell, weight in expected.items()}


@pytest.mark.parametrize("weighting", ["flat", "ramped"])
def test_other_windows_keep_before_and_after_apart(corpus_of, monkeypatch, weighting):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 2000)
    monkeypatch.setattr(cooccurrence, "GROUP_WORDS", 500)
    texts = list(sentences(40))
    model = {"method": "hal", "window": 3, "weighting": weighting}
    build(recipe := corpus_of(texts, models={"m": model}), stage="cooccurrence")

    expected = Counter()
    for words in (text.rstrip(".").split() for text in texts):
        for i, j in permutations(range(len(words)), 2):
            if abs(i - j) <= 3:
                weight = 1 if weighting == "flat" else 4 - abs(i - j)
                expected[words[i], words[j], "after" if j > i else "before"] += weight
    stored = rows(recipe, "cooccurrence")
    assert {(r["word"], r["context"], r["side"]): r["weight"] for r in stored} == expected
    assert manifest(recipe, "cooccurrence").counters["cells"] == len(expected)
