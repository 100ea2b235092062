import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import yaml
from gensim.models import KeyedVectors

from helpers import TEXTMILL, TOPICS, build, history, manifest, rows
from textmill.schemas import TextmillError
from textmill.schemas.config.compute import TrainCompute
from textmill.trainers import load, tensors
from textmill.trainers.distributed import ProcessGroup
from textmill.trainers.vectors.glove import simd
from textmill.trainers.vectors.glove import train as glove
from textmill.trainers.vectors.glove.ring import BlockRing
from textmill.trainers.vectors.glove.tiles import count_blocks, make_tiles
from textmill.trainers.vectors.spill import Spill
from textmill.transforms.text.words import cooccurrence as pairs
from textmill.transforms.text.words.matrix import CooccurrenceMatrix


@numba.njit
def native(words, contexts, weighted_error, rate):
    product = simd.dot(words, 1, contexts, 0)
    simd.adagrad(words, 1, contexts, 0, weighted_error, rate)
    return product


def portable(words, contexts, weighted_error, rate):
    product = simd.portable_dot(words, 1, contexts, 0)
    simd.portable_adagrad(words, 1, contexts, 0, weighted_error, rate)
    return product


@pytest.mark.parametrize("step", [native, portable])
@pytest.mark.parametrize("weighted_error", [0.3, -500])
@pytest.mark.parametrize("dim", [1, 16, 100])
def test_both_kernels_take_the_authors_step(step, weighted_error, dim):
    random, parameters = np.random.default_rng(dim), glove.GloveParameters.empty(2, dim)
    words, contexts = (parameters.views(dim)[name] for name in ("words", "contexts"))
    for table in (words, contexts):
        table[:] = random.uniform([[-1], [1]], [[1], [3]], table.shape)
    (w, w_sums), (c, c_sums), untouched = words[1].copy(), contexts[0].copy(), words[0].copy()

    product = step(
        parameters.words, parameters.contexts, np.float32(weighted_error), np.float32(0.05)
    )

    assert product == pytest.approx(w @ c, abs=1e-5)
    for new, old, sums, other in ((words[1], w, w_sums, c), (contexts[0], c, c_sums, w)):
        g = 0.05 * np.clip(weighted_error * other, -100, 100)
        assert new[0] - old == pytest.approx(-g / np.sqrt(sums), rel=1e-3, abs=1e-6)
        assert new[1] == pytest.approx(sums + g**2, rel=1e-5)
    assert (words[0] == untouched).all()


def test_an_epoch_visits_every_cell_once_with_the_papers_cost(built):
    recipe, _ = built
    ids = {row["word"]: id for id, row in enumerate(rows(recipe, "words"))}
    cells = [(ids[r["word"]], ids[r["context"]], r["weight"]) for r in rows(recipe, "cooccurrence")]
    i, j, x = map(np.array, zip(*cells, strict=True))
    settings = SimpleNamespace(rate=0, dim=5, x_max=100, alpha=0.75)
    job = SimpleNamespace(
        compute=TrainCompute(), settings=settings, threads=2, process_group=ProcessGroup()
    )
    ring = BlockRing(job.process_group, count_blocks(len(ids)))
    with ThreadPoolExecutor(2) as pool:
        parts, spills = manifest(recipe, "cooccurrence").parts, (Spill(None), Spill(None))
        tiles = make_tiles(
            CooccurrenceMatrix(parts, len(ids)),
            len(ids),
            ring.local_blocks,
            settings,
            0,
            pool,
            *spills,
        )
        parameters = glove.GloveParameters.empty(tiles.blocks * tiles.block_size, 5)
        views = list(parameters.views(5).values())
        for number, view in enumerate(views):  # a rate of 0 and infinite sums keep them still
            view[:, 0], view[:, 1] = np.random.default_rng(number).random(view[:, 0].shape), np.inf
        w, c, b, d = (view[tiles.rows_of(np.arange(len(ids))), 0] for view in views)

        cost = glove.run_epoch(tiles, parameters, job, ring, pool)

    errors = (w[i] * c[j]).sum(axis=1) + b[i, 0] + d[j, 0] - np.log(x)
    assert x.min() < 100 < x.max()
    assert cost == pytest.approx(0.5 * np.minimum(1, (x / 100) ** 0.75) @ errors**2, rel=1e-5)


@pytest.mark.slow
def test_neighbours_share_a_topic_and_gensim_agrees(recipe):
    result = build(recipe, "models.vectors.epochs=50", stage="vectors")
    ours = load(result.models["vectors"])
    theirs = KeyedVectors.load_word2vec_format(result.models["vectors"] / "vectors.txt")

    assert theirs.index_to_key == ours.words
    assert (theirs.vectors == ours.vectors).all()
    for words in TOPICS.values():
        nearest = [word for word, _ in ours.neighbors(words[0].upper(), 5)]
        assert set(nearest) <= {*words, "the", "and"}
        assert nearest == [word for word, _ in theirs.most_similar(words[0], topn=5)]


@pytest.mark.slow
def test_threads_and_a_stop_on_the_way_change_nothing(built, recipe):
    expected = built[1].models["vectors"]
    build(recipe, "models.vectors.epochs=2", "compute.train.threads=1", stage="vectors")
    with pytest.MonkeyPatch.context() as patch:
        epochs, run_epoch = [], glove.run_epoch
        patch.setattr(glove, "run_epoch", lambda *a: epochs.append(a) or run_epoch(*a))
        resumed = build(recipe, "compute.train.threads=3", stage="vectors").models["vectors"]

    assert len(epochs) == 2
    for name in ("vectors.txt", "history.json"):
        assert (resumed / name).read_bytes() == (expected / name).read_bytes()


@pytest.mark.slow
def test_spilling_and_the_cut_of_the_counts_change_nothing(built, recipe, monkeypatch):
    monkeypatch.setattr(pairs, "RANGE_WORDS", 1000)
    monkeypatch.setattr(tensors, "SLICE_VALUES", 50)
    reads, read = [], Spill.read
    monkeypatch.setattr(Spill, "read", lambda *a: reads.append(a) or read(*a))

    build(recipe, "compute.memory=1MB", "models.vectors.epochs=1", stage="vectors")
    spilled = build(recipe, "compute.memory=1MB", stage="vectors").models["vectors"]

    assert reads
    assert len(manifest(recipe, "cooccurrence").parts) > 3
    expected = built[1].models["vectors"]
    assert (spilled / "vectors.txt").read_bytes() == (expected / "vectors.txt").read_bytes()


@pytest.mark.long
@pytest.mark.parametrize("features", ["", "+avx,+avx2,+fma"], ids=["portable", "avx2"])
def test_other_processors_train_the_same_vectors(built, recipe, tmp_path, features):
    if features and not simd.HAS_AVX2:
        pytest.skip("this processor has no AVX2")
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe))
    processor = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features}
    command = [TEXTMILL, "run", tmp_path / "r.yaml", "--local", "--stage", "vectors"]
    subprocess.run(command, env=os.environ | processor, check=True)

    expected = load(built[1].models["vectors"]).vectors
    assert load(tmp_path / "workspace/models/vectors").vectors == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("split", ["whitespace", "[^,]+"])
def test_odd_keys_stay_apart_in_gensim(corpus_of, split):
    words = ['"a', "nan", "NULL", "a\u200bb", "a\\", "#", "1e5", "\ufeffb"]
    text = "\u00a0".join(words) + "\t" + "\u2028".join(words)
    settings = {"split": split, "lowercase": False}
    recipe = corpus_of([text], words=settings, models={"v": {"method": "glove", "dim": 3}})

    folder = build(recipe).models["v"]

    keys = KeyedVectors.load_word2vec_format(folder / "vectors.txt").index_to_key
    assert keys == load(folder).words == sorted(word.removeprefix("\ufeff") for word in words)


def test_no_counts_is_a_named_error(corpus_of):
    with pytest.raises(TextmillError, match="v: no two words"):
        build(corpus_of(["one", "two"], models={"v": {"method": "glove"}}))


def test_the_loss_falls(built):
    losses = history(built[1], "vectors", "train/loss")

    assert len(losses) == 4
    assert losses == sorted(losses, reverse=True)
