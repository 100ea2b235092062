from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import build, rows, write_jsonl
from textmill.schemas import Part, TextmillError
from textmill.schemas.config.settings import Mix
from textmill.transforms.text.masking.mixing import draw_rows


@pytest.fixture
def mixed(tmp_path):
    """A small source that is to have three quarters of training."""
    small = write_jsonl(tmp_path / "small.jsonl", ["red green"] * 10)
    large = write_jsonl(tmp_path / "large.jsonl", ["cat dog"] * 90)
    corpus = {"sources": [{"path": str(small), "weight": 3}, str(large)], "validation": 0}
    models = {"v": {"method": "glove"}, "e": {"method": "spanbert", "steps": 50, "batch": 8}}
    return {"workspace": str(tmp_path / "workspace"), "corpus": corpus, "models": models}


def test_examples_follow_the_weights_also_after_they_change(mixed):
    shares = []
    for weight in (3, 1):
        mixed["corpus"]["sources"][0]["weight"] = weight
        build(mixed, stage="masks")
        texts = ["".join(p["text"] for p in row["pieces"]) for row in rows(mixed, "masks")]
        shares.append(Counter(texts))

    assert shares == [{"red green": 300, "cat dog": 100}, {"red green": 200, "cat dog": 200}]


def test_counts_follow_the_weights(mixed):
    build(mixed, stage="cooccurrence")

    weights = {row["word"]: row["weight"] for row in rows(mixed, "cooccurrence")}
    assert weights == pytest.approx({"red": 75, "green": 75, "cat": 25, "dog": 25}, rel=0.005)


def test_a_weighted_source_with_no_training_text_is_named(mixed, tmp_path):
    write_jsonl(tmp_path / "small.jsonl", [""])

    with pytest.raises(TextmillError, match=r"small\.jsonl is to have a share"):
        build(mixed, stage="masks")


@settings(max_examples=40)
@given(
    st.lists(st.integers(1, 9), min_size=4, max_size=4), st.floats(0.2, 5), st.integers(0, 10**7)
)
def test_each_source_has_its_share_and_repeats_no_item_early(sizes, weight, start):
    parts = [Part(counters={"n": n}, origin=o) for n, o in zip(sizes, "abab", strict=True)]
    origins = np.repeat(list("abab"), sizes)
    mix = Mix(weights={"a": weight, "b": 1})

    items = draw_rows(np.arange(start, start + 600), parts, "n", mix, seed=1)

    assert (origins[items] == "a").sum() == pytest.approx(600 * weight / (weight + 1), abs=2)
    for origin in "ab":
        uses = np.bincount(items, minlength=len(origins))[origins == origin]
        assert uses.max() - uses.min() <= 2
