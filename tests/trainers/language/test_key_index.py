import sys

import numpy as np
import pytest

from helpers import build
from textmill.schemas import TextmillError
from textmill.trainers.language import key_index


@pytest.mark.parametrize("in_subprocess", [False, True])
def test_the_nearest_keys_are_those_of_brute_force(in_subprocess, tmp_path, monkeypatch):
    monkeypatch.setattr(key_index, "NEEDS_SUBPROCESS", in_subprocess)
    keys, queries = np.random.default_rng(0).integers(-99, 99, (2, 50, 8)).astype(np.float32)
    written, read = key_index.new_index(), key_index.new_index()
    written.cluster(keys, 2, 0, 1)
    written.add(keys, 100 + np.arange(50))
    written.write(tmp_path / "index")

    read.read(tmp_path / "index")
    distances, tokens = read.search(queries, 3)

    squared = ((queries[:, None] - keys) ** 2).sum(axis=2)
    assert read.size() == 50
    assert tokens.tolist() == (100 + squared.argsort()[:, :3]).tolist()
    assert distances.tolist() == np.sort(squared)[:, :3].tolist()


def test_a_missing_faiss_is_named_before_any_work(recipe, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    recipe["models"] = {"lstm": {"method": "lstm"}, "knn": {"method": "knn-lm"}}

    with pytest.raises(TextmillError, match=r"models.knn: knn-lm needs faiss.*\[knn\]"):
        build(recipe)
    assert not (tmp_path / "workspace/data").exists()
