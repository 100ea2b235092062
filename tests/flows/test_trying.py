import json

import numpy as np
import pytest
from commands import call

from helpers import build
from textmill.trainers import load
from textmill.trainers.methods import METHODS

VECTORS = "man 1 0 0\nwoman 1 1 0\nking 1 0 1\nqueen 1 1 1\napple -1 0 0.1\n"


@pytest.fixture
def vectors(tmp_path):
    (tmp_path / "vectors.txt").write_text(VECTORS)
    return tmp_path / "vectors.txt"


def test_an_analogy_leaves_out_its_own_words(vectors):
    lines = call("analogy", vectors, "Man", "king", "woman").splitlines()

    assert [line.split()[0] for line in lines[1:]] == ["queen", "apple"]


def test_evaluate_tells_the_kinds_of_files_apart(vectors, tmp_path):
    sets = tmp_path / "sets"
    sets.mkdir()
    (sets / "pairs.csv").write_text(
        ",a,b,rating\n0,man,king,9\n1,man,queen,5\n2,man,apple,1\n3,x,y,2\n"
    )
    (sets / "questions.txt").write_text(": royal\nman king woman queen\nman king woman apple\n")

    assert json.loads(call("evaluate", vectors, sets, "--json")) == {
        "similarity": {"pairs": {"spearman": pytest.approx(1), "coverage": 0.75, "pairs": 4}},
        "analogies": {"questions": {"accuracy": 0.5, "coverage": 1, "questions": 2}},
    }


@pytest.mark.slow
def test_evaluate_reads_every_published_set(vectors, data):
    results = json.loads(call("evaluate", vectors, data / "eval/words", "--json"))

    sizes = {name: scores["pairs"] for name, scores in results["similarity"].items()}
    assert sizes == {
        "mc-30": 30,
        "men": 3000,
        "rg-65": 65,
        "rw": 2034,
        "simlex999": 999,
        "wordsim353": 353,
    }
    assert results["analogies"]["questions-words"]["questions"] == 19_544


def test_an_export_answers_as_its_model_does(built, tmp_path):
    model = built[1].models["vectors"]

    call("export", model, "--format", "word2vec-binary", "-o", tmp_path / "v.bin")

    assert call("neighbors", tmp_path / "v.bin", "Bread") == call("neighbors", model, "Bread")


def test_senses_are_listed_with_their_shares(recipe):
    model = {"method": "sense-atoms", "dim": 8, "senses": 2, "atoms": 4, "sample": 0, "epochs": 2}

    lines = call("senses", build(recipe | {"models": {"m": model}}).models["m"], "bread", "-n", 3)

    rows = [line.split() for line in lines.splitlines()[1:]]
    assert [(*row[:2], len(row)) for row in rows] == [("bread", "1", 6), ("bread", "2", 6)]
    assert sum(int(row[2].rstrip("%")) for row in rows) == pytest.approx(100, abs=1)


@pytest.mark.slow
def test_every_method_trains_on_a_few_words_and_answers(corpus_of):
    """In lower case, J with a caron is no longer in normal form."""
    models = {
        name: {"method": name} for name, method in METHODS.items() if method.kind == "vectors"
    }
    texts = ["a b J\u030c a b", "b J\u030c d", "日", "...", "d a"]

    result = build(corpus_of(texts, models=models, words={"phrases": True, "segmenter": "none"}))

    for folder in result.models.values():
        assert load(folder).vectors.shape == (5, 100)
        assert np.isfinite(load(folder).vectors).all()
        assert len(call("neighbors", folder, "A").splitlines()) == 5
