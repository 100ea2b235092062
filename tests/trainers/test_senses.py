import numpy as np
import pytest

from helpers import build
from textmill.schemas import TextmillError
from textmill.trainers import load
from textmill.trainers.vectors.model import unit_rows
from textmill.trainers.vectors.word2vec.sense_atoms import k_svd_step, matching_pursuit


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [{"method": "sense-clusters", "min_uses": 300}, {"method": "sense-atoms", "atoms": 8}],
    ids=["clusters", "atoms"],
)
def test_a_word_that_stands_in_two_topics_has_a_sense_in_each(corpus_of, model):
    random = np.random.default_rng(0)
    lines = ([f"{topic}{n}" for n in random.integers(20, size=15)] for topic in "abcdefgh" * 300)
    texts = [" ".join("both" if w in ("a0", "b0") else w for w in line) for line in lines]
    model = model | {"senses": 2, "dim": 24, "sample": 0, "epochs": 5}
    recipe = corpus_of(texts, models={"m": model}, compute={"train": {"threads": 1}})

    senses = load(build(recipe).models["m"]).senses("both", 4)

    assert sorted("".join(w[0] for w, _ in sense.neighbors) for sense in senses) == ["aaaa", "bbbb"]
    assert [sense.share for sense in senses] == pytest.approx([0.5, 0.5], abs=0.2)


def test_planted_atoms_are_recovered_up_to_sign_and_order():
    random = np.random.default_rng(0)
    planted = unit_rows(random.standard_normal((30, 24), np.float32))
    codes = random.permuted(
        np.pad(random.standard_normal((1500, 3), np.float32), ((0, 0), (0, 27))), axis=1
    )
    signals = unit_rows(codes @ planted)
    atoms = signals[:30].copy()

    for _ in range(40):
        k_svd_step(signals, atoms, 3)

    assert (np.abs(planted @ atoms.T).max(axis=1) > 0.99).mean() >= 0.9
    chosen, weights = matching_pursuit(signals, planted, 3)
    assert np.median(np.abs(np.einsum("ij,ijk->ik", weights, planted[chosen]) - signals)) < 1e-4


def test_other_models_name_the_methods_that_have_senses(built):
    with pytest.raises(TextmillError, match="Train sense-clusters or sense-atoms"):
        load(built[1].models["vectors"]).senses("bread")
