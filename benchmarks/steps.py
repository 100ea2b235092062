"""One step of our loop on a masked LM, and examples for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from textmill.schemas.config.compute import TrainCompute
from textmill.schemas.methods.encoders import RobertaSettings
from textmill.schemas.workspace.workspace import Workspace
from textmill.trainers.encoders.masked_lm import MaskedLM
from textmill.trainers.job import Job
from textmill.trainers.neural.batches import Batch, BatchSource, Layout, Targets
from textmill.trainers.neural.examples import Examples
from textmill.trainers.neural.loop import train_step
from textmill.trainers.neural.optimiser import Optimiser
from textmill.trainers.neural.parallelize import Replica
from textmill.trainers.neural.transformer.initialisation import initialise
from textmill.trainers.neural.transformer.model_config import ModelConfig
from textmill.transforms.text.tokenizers.tokenizer import TextTokenizer

MASK_RATE = 0.15


def masked_lm_step(
    shape: ModelConfig, batch: int, micro_batch: int = 32, **compute: Any
) -> Callable[[BatchSource, int], float]:
    settings = RobertaSettings(
        batch=batch, micro_batch=micro_batch, rate=1e-4, warmup=0, steps=10**6
    )
    job = Job("step", settings, 0, {}, Path(), Path(), TrainCompute(**compute))
    initialise(model := MaskedLM(shape))
    network = Replica(model, job)
    optimiser = Optimiser(network.weights, settings, None, network.objective)
    return lambda examples, number: train_step(job, network, optimiser, examples, number)["mlm"]


def examples_in(folder: Path) -> Examples:
    workspace = Workspace(folder)
    masks, shards, [tokenizer] = (
        workspace.manifest(workspace.record(stage).path).parts
        for stage in ("masks", "shards", "tokenizer")
    )
    return Examples(masks, shards, "train", TextTokenizer.of(tokenizer).frame)


class RandomRows:
    """Lengths vary a little, as those of passages that end with a word do."""

    def __init__(self, shape: ModelConfig):
        self.shape, self.masked = shape, round(MASK_RATE * shape.length)

    def __len__(self) -> int:
        return 2**31

    def batch(self, rows: range) -> Batch:
        random, size, length = np.random.default_rng(rows.start), len(rows), self.shape.length
        lengths = length - np.arange(size) % 3
        ids = random.integers(4, self.shape.vocabulary, (size, length))
        ids[np.arange(length) >= lengths[:, None]] = 0
        row = np.arange(size).repeat(self.masked)
        slot = 1 + np.sort(random.random((size, length - 4)).argsort()[:, : self.masked]).ravel()
        targets = Targets(row, slot, ids[row, slot], slot, slot + 1, 0 * row, 0 * row, 0 * row - 1)
        ids[row, slot] = 3
        return Batch(Layout(ids, lengths), targets)
