from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_limits

from helpers import build, rows, sentences, write_jsonl
from textmill.schemas import TextmillError
from textmill.schemas.methods.vectors import CoalsSettings, PpmiSettings
from textmill.trainers import load
from textmill.trainers.vectors import counts
from textmill.trainers.vectors.svd import truncated_svd
from textmill.transforms.corpus import parsing
from textmill.transforms.text.words import cooccurrence as pairs

TEXTS = list(sentences(60))


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """On matrices this small, further threads only spin."""
    with threadpool_limits(1, user_api="blas"):
        yield


@pytest.fixture(scope="module")
def shared_recipe(tmp_path_factory):
    """It has no models. Its stages up to the word ids are built once for all methods."""
    folder = tmp_path_factory.mktemp("counts")
    source = str(write_jsonl(folder / "texts.jsonl", TEXTS))
    corpus = {"sources": [source], "validation": 0, "dedup": "none"}
    return {"workspace": str(folder / "workspace"), "corpus": corpus, "tracking": []}


def ppmi(x):
    smoothed = x.sum(0) ** 0.75 / (x.sum(0) ** 0.75).sum()
    return np.log(np.maximum(1, x / x.sum(1, keepdims=True) / smoothed))


def coals(x):
    total, r, c = x.sum(), x.sum(1, keepdims=True), x.sum(0)
    return np.sqrt(np.maximum(0, (total * x - r * c) / np.sqrt(r * (total - r) * c * (total - c))))


def hellinger(x):
    roots = np.sqrt(x / x.sum(1, keepdims=True))
    return roots - roots.mean(0)


def log_entropy(x):
    shares = x / x.sum(1, keepdims=True)
    entropy = -(shares * np.log(np.maximum(shares, 1e-300))).sum(1, keepdims=True)
    return np.log1p(x) * (1 - entropy / np.log(x.shape[1]))


def matrix_of(recipe, words, method):
    if method == "lsa":
        documents = [Counter(text.rstrip(".").split()) for text in TEXTS]
        return np.array([[document[word] for document in documents] for word in words], float)
    x = np.zeros((len(words), 2 * len(words)))
    for row in rows(recipe, "cooccurrence"):
        column = words.index(row["context"]) + len(words) * (row.get("side") == "after")
        x[words.index(row["word"]), column] = row["weight"]
    return x if method == "hal" else x[:, : len(words)]


@pytest.mark.parametrize(
    ("model", "definition"),
    [
        ({"method": "ppmi"}, ppmi),
        (
            {"method": "ppmi", "counts": "clipped", "clip": 9, "power": 1},
            lambda x: ppmi(x.clip(0, 9)),
        ),
        ({"method": "hal"}, np.log1p),
        ({"method": "coals", "columns": 15}, lambda x: coals(x[:, :15])),
        ({"method": "hellinger", "columns": 15}, lambda x: hellinger(x[:, :15])),
        ({"method": "lsa"}, log_entropy),
        (
            {"method": "lsa", "counts": "raw", "word_weights": "idf"},
            lambda x: x * np.log(x.shape[1] / (x > 0).sum(1, keepdims=True)),
        ),
    ],
)
def test_each_method_is_the_svd_of_its_definition(shared_recipe, monkeypatch, model, definition):
    monkeypatch.setattr(parsing, "PARTITION_BYTES", 3000)
    monkeypatch.setattr(pairs, "RANGE_WORDS", 500)
    name = "-".join(map(str, model.values()))
    recipe = shared_recipe | {"models": {name: {"dim": 5, "power": 0.5} | model}}
    result = build(recipe)

    trained = load(result.models[name])
    left, values, _ = np.linalg.svd(definition(matrix_of(recipe, trained.words, model["method"])))
    expected = left[:, :5] * values[:5] ** model.get("power", 0.5)
    products = expected @ expected.T  # the signs of an SVD are arbitrary
    assert trained.vectors @ trained.vectors.T == pytest.approx(products, abs=1e-3 * products.max())
    assert result.metrics[name]["explained"] == pytest.approx(
        (values[:5] ** 2).sum() / (values**2).sum(), abs=1e-3
    )


def test_independent_words_are_not_associated():
    x = sparse.csr_array(np.outer([1, 2, 5], [3, 4, 6]).astype(np.float32))

    assert counts.ppmi(x.copy(), PpmiSettings(smoothing=1)).toarray() == pytest.approx(0, abs=1e-6)
    assert counts.coals(x.copy(), CoalsSettings()).toarray() == pytest.approx(0, abs=1e-3)


@settings(max_examples=50)
@given(st.integers(1, 90), st.integers(1, 90), st.integers(0, 99))
def test_the_svd_has_numpys_values_and_zeros_beyond_the_rank(height, width, seed):
    random = np.random.default_rng(seed)
    x = (
        random.random((height, width))
        * (random.random((height, width)) < 0.3)
        * 0.85 ** np.arange(width)
    )
    x[0, 0] = 1

    left, values = truncated_svd(
        sparse.csr_array(x.astype(np.float32)),
        dim=6,
        iterations=6,
        centred=False,
        seed=seed,
        threads=2,
    )

    expected = np.pad(np.linalg.svd(x, compute_uv=False), (0, 6))[:6]
    assert values == pytest.approx(expected, abs=1e-3)
    assert np.linalg.norm(left.T @ x, axis=1) == pytest.approx(expected, abs=1e-3)


def test_one_document_tells_no_words_apart(corpus_of):
    with pytest.raises(TextmillError, match="lsa needs several documents"):
        build(corpus_of(["a b c"], models={"m": {"method": "lsa"}}))
