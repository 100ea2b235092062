"""The torch paths against the kernels. These tests need no Beam, so that a GPU can run them."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from textmill.schemas import Cooccurrence
from textmill.schemas.arrow import tables
from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.storage.atomic import read_json
from textmill.schemas.workspace.artifacts import Manifest, Part
from textmill.trainers.job import Job
from textmill.trainers.methods import METHODS, train
from textmill.trainers.vectors.formats.writers import read_vectors
from textmill.trainers.vectors.model import unit_rows
from textmill.transforms.engine.store import PartWriter
from textmill.transforms.text.kernels.arrays import Ragged
from textmill.transforms.text.words import cooccurrence as pairs

GPU = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")]
WORDS = 600
TOPICS = 30
MODELS = {
    "skipgram": {"method": "skipgram", "epochs": 4},
    "cbow": {"method": "cbow", "epochs": 8},
    "softmax": {"method": "cbow", "epochs": 4, "loss": "softmax"},
    "glove": {"method": "glove", "epochs": 25},
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("lines"), lines=6000)


@pytest.fixture(scope="module")
def small_inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("lines"), lines=400)


def write_inputs(folder, lines):
    """Words follow Zipf's law. A third of a line's are of its topic, which is the id modulo 30."""
    random = np.random.default_rng(0)
    out = PartWriter(folder, "test")
    frequencies = 1 / np.arange(5, WORDS + 5)
    ids = random.choice(WORDS, (lines, 20), p=frequencies / frequencies.sum())
    topic_ids = ids // TOPICS * TOPICS + random.integers(TOPICS, size=(len(ids), 1))
    ids = np.where(random.random(ids.shape) < 1 / 3, topic_ids, ids)
    stream = np.append(np.insert(ids, 0, -1, axis=1), -1).astype(np.int32)
    names = pa.array(map(str, range(WORDS)), pa.large_string())
    files = out.table("ids", tables.WORD_IDS, stream)
    files |= out.table("words", tables.WORDS, names, np.bincount(ids.ravel(), minlength=WORDS))

    by_distance, unit = pairs.weights_of(Cooccurrence())
    rows = pairs.count_rows(stream, 0, WORDS, by_distance, 1)
    schema = tables.COOCCURRENCE.with_metadata({"unit": str(unit), "sides": "1"})
    lists = (Ragged(rows.offsets, values).as_lists() for values in (rows.contexts, rows.weights))
    counts = Part().with_files(
        out.table("cooccurrence", schema, rows.words, *lists), cells=rows.cells
    )
    parts = {"lines": Part().with_files(files, words=ids.size), "cooccurrence": counts}
    return {stage: Manifest(stage, "", {}, {}, [part]) for stage, part in parts.items()}


def trained(inputs, model, compute):
    """The last loss, and the share of the words whose nearest word is of their topic."""
    settings = METHODS[model["method"]].settings(dim=32, **model)
    with tempfile.TemporaryDirectory() as folder:
        train(Job("m", settings, 0, inputs, Path(folder), Path(folder), compute))
        unit = unit_rows(read_vectors(Path(folder, "vectors.txt"))[1])
        loss = read_json(Path(folder, "metrics.json"))["loss"]
    nearest = (unit @ unit.T - 2 * np.eye(WORDS)).argmax(axis=1)
    return loss, (nearest % TOPICS == np.arange(WORDS) % TOPICS).mean()


@pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))
def test_an_epoch_in_torch_has_about_the_kernels_loss(small_inputs, model):
    model = model | {"epochs": 1}
    loss, _ = trained(small_inputs, model, TrainCompute())

    torch_loss, _ = trained(small_inputs, model, TrainCompute(device="cpu", vectors="torch"))

    assert torch_loss == pytest.approx(loss, rel=0.2)


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=GPU)]
)
@pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))
def test_torch_learns_as_well_as_the_kernels(inputs, model, device):
    loss, quality = trained(inputs, model, TrainCompute())

    torch_loss, torch_quality = trained(inputs, model, TrainCompute(device=device, vectors="torch"))

    assert quality > 0.5
    assert torch_loss == pytest.approx(loss, rel=0.05)
    assert torch_quality > quality - 0.05
