"""A name encoder that learns from the table's own synonyms, as SapBERT does (Liu et al. 2021).

It departs from the paper in two ways. A name is a bag of words and character n-grams, which ranks
as well as a small transformer and is a hundred times as fast. The loss is a softmax over a batch.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
import xxhash
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ....schemas.methods.neural import NeuralSettings
from ....transforms.text.kernels.arrays import offsets_of
from ....transforms.text.linking.choice.nearest import NameList
from ...job import Job
from ...metrics_log import History
from ...neural.devices import to_device
from ...neural.loop import fit
from ...neural.objective import Objective, summed_loss
from ...neural.transformer.attention import MASKED_LOGIT

WIDTH = 256
MAX_BUCKETS = 1 << 16  # of the hashed n-grams
NGRAM_SIZES = (3, 4, 5)
MAX_WORD_CHARACTERS = 40
PAIRS_PER_STEP = 512
LOGIT_SCALE = 12
LEARNING_RATE = 0.01
LABELLED_PER_STEP = 256
LABELLED_EPOCHS = 8
LABELLED_RATE = 0.003
MIN_STEPS = 30
MAX_STEPS = 4_000
NAMES_AT_ONCE = 8_192


@lru_cache(1 << 18)
def _ngram_hashes(word: str) -> np.ndarray:
    marked = f"<{word[:MAX_WORD_CHARACTERS]}>"
    ngrams = [
        marked[at : at + size] for size in NGRAM_SIZES for at in range(len(marked) - size + 1)
    ]
    return np.array([xxhash.xxh32_intdigest(ngram.encode()) for ngram in [marked, *ngrams]])


class NameEncoder(Objective):
    """A batch holds one list of plain names, whose two halves are each other's synonyms."""

    def __init__(self, buckets: int):
        super().__init__()
        self.ngrams = nn.Parameter(0.1 * torch.randn(buckets, WIDTH))
        self.terms = {"loss": 1.0}

    @classmethod
    def read(cls, path: Path) -> "NameEncoder":
        weights = load_file(path)
        encoder = cls(buckets=len(weights["ngrams"]))
        encoder.load_state_dict(weights)
        return encoder.eval()

    def write(self, path: Path) -> None:
        save_file({"ngrams": self.ngrams.detach().cpu().half()}, path)

    def encode(self, names: Sequence[str]) -> Tensor:
        """Returns [name, width]. Each distinct word is summed from its n-grams once."""
        word_ids: dict[str, int] = {}
        rows = [
            [word_ids.setdefault(word, len(word_ids)) for word in name.split(" ")] for name in names
        ]
        hashes = [_ngram_hashes(word) % len(self.ngrams) for word in word_ids]
        return F.normalize(_sum_rows(_sum_rows(self.ngrams, hashes), rows))

    @torch.no_grad()
    def vectors(self, plain: pa.Array) -> np.ndarray:
        vectors = np.empty((len(plain), WIDTH), np.float32)
        for start in range(0, len(plain), NAMES_AT_ONCE):
            names = plain[start : start + NAMES_AT_ONCE].to_pylist()
            vectors[start : start + len(names)] = self.encode(names).cpu().numpy()
        return vectors

    def counts(self, batch: Any) -> dict[str, int]:
        return {"loss": len(batch[0])}

    def forward(self, batch: Any) -> dict[str, Tensor]:
        vectors = self.encode(batch[0])
        count = len(vectors)
        is_itself = torch.eye(count, dtype=torch.bool, device=vectors.device)
        logits = (LOGIT_SCALE * vectors @ vectors.T).masked_fill(is_itself, MASKED_LOGIT)
        return {"loss": summed_loss(logits, (np.arange(count) + count // 2) % count)}


def _sum_rows(matrix: Tensor, rows: Sequence[Sequence[int] | np.ndarray]) -> Tensor:
    indices = to_device(np.concatenate(rows), matrix.device)
    offsets = to_device(offsets_of(np.array([len(row) for row in rows]))[:-1], matrix.device)
    return F.embedding_bag(indices, matrix, offsets, mode="sum")


class SynonymPairs:
    """Row i is the batch of step i: two names for each of some distinct entities.

    Where there are labelled mentions, some of the pairs are one of those and one of the table's.
    """

    def __init__(self, names: NameList, labelled: NameList, seed: int):
        self._names = names
        self._labelled = labelled.where(np.isin(labelled.entity, names.entity))
        self._plain = pa.concat_arrays([names.plain, self._labelled.plain])
        _, firsts, sizes = np.unique(names.entity, return_index=True, return_counts=True)
        self._firsts = firsts[sizes > 1]
        self._sizes = sizes[sizes > 1]
        self._seed = seed

    def __len__(self) -> int:
        """The number of names that have a synonym."""
        return int(self._sizes.sum())

    def batch(self, rows: range) -> Any:
        rng = np.random.default_rng([self._seed, rows.start])
        pairs = np.hstack([self._labelled_pairs(rng), self._synonym_pairs(rng)])
        _, one_each = np.unique(self._names.entity[pairs[1]], return_index=True)
        return [self._plain.take(pairs[:, one_each].ravel()).to_pylist()]

    def _synonym_pairs(self, rng: np.random.Generator) -> np.ndarray:
        """Returns [2, pair], as indices of the names."""
        weights = np.sqrt(self._sizes)  # An entity with many synonyms has more to teach.
        drawn = np.unique(rng.choice(len(weights), PAIRS_PER_STEP, p=weights / weights.sum()))
        sizes = self._sizes[drawn]
        first = rng.integers(sizes)
        second = (first + rng.integers(1, sizes)) % sizes
        return self._firsts[drawn] + np.stack([first, second])

    def _labelled_pairs(self, rng: np.random.Generator) -> np.ndarray:
        drawn = rng.permutation(len(self._labelled.entity))[:LABELLED_PER_STEP]
        entities = self._labelled.entity[drawn]
        starts = np.searchsorted(self._names.entity, entities)
        ends = np.searchsorted(self._names.entity, entities, "right")
        return np.stack([len(self._names.entity) + drawn, rng.integers(starts, ends)])


def train_name_encoder(job: Job[Any], names: NameList) -> tuple[NameEncoder, History]:
    """`names` must have some synonyms."""
    pairs = SynonymPairs(names, names.none(), job.seed)
    steps = math.ceil(job.settings.name_epochs * len(pairs) / 2 / PAIRS_PER_STEP)
    buckets = min(MAX_BUCKETS, 1 << (16 * len(names.entity)).bit_length())
    return _fit(job, lambda: NameEncoder(buckets), pairs, max(MIN_STEPS, steps), LEARNING_RATE)


def tune_name_encoder(
    job: Job[Any], start: Path, names: NameList, labelled: NameList
) -> NameEncoder:
    """Goes on for a little while with labelled mentions among the synonyms."""
    pairs = SynonymPairs(names, labelled, job.seed + 1)
    steps = math.ceil(LABELLED_EPOCHS * len(labelled.entity) / LABELLED_PER_STEP)
    return _fit(job, lambda: NameEncoder.read(start), pairs, max(1, steps), LABELLED_RATE)[0]


def _fit(
    job: Job[Any], build: Callable[[], NameEncoder], pairs: SynonymPairs, steps: int, rate: float
) -> tuple[NameEncoder, History]:
    steps = min(steps, MAX_STEPS)
    settings = NeuralSettings.model_construct(
        checkpoint_seconds=job.settings.checkpoint_seconds,
        steps=steps,
        batch=1,
        rate=rate,
        warmup=steps // 20,
        decay=0.5,
        weight_decay=0.0,
        log_every=max(1, steps // 50),
    )
    no_validation: Any = ()
    encoder, history = fit(
        replace(job, settings=settings, turn="names"), build, pairs, no_validation
    )
    return cast(NameEncoder, encoder), history
